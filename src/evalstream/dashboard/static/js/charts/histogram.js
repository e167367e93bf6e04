// Bars that are links to the episodes in them.

import { h, s } from "../dom.js";
import { plural, whole } from "../format.js";

const HEIGHT = 76;
const WIDEST = 16; // percent
const MOST_LABELS = 6;

/** How the episode table's filters spell a bar. */
const span = ({ low, high }) => (low === high ? String(low) : `${low}..${high ?? ""}`);

export function histogram(title, bars, format, linkTo) {
  const caption = (note) => h("figcaption", title, h("span", note));
  if (!bars.length) return h("figure.plot", caption(), h("p.blank", "No data"));
  const tallest = Math.max(...bars.map((bar) => bar.passed + bar.others));
  const slot = Math.min(100 / bars.length, WIDEST);
  const left = (100 - slot * bars.length) / 2;
  const every = Math.ceil(bars.length / (bars.length > 8 || bars[0].low !== bars[0].high ? MOST_LABELS - 2 : 8));
  const height = (count) => count && Math.max(2, (HEIGHT * count) / tallest);

  const drawn = bars.map((bar, index) => {
    const { low, high, passed, others } = bar;
    const x = left + index * slot;
    const shape = { x: `${x + slot * 0.08}%`, width: `${slot * 0.84}%` };
    const range = low === high ? format(low) : `${format(low)} ${high == null ? "and up" : `to ${format(high)}`}`;
    const about = `${title} ${range}: ${plural(passed + others, "episode")}, ${whole(passed)} passed`;
    const anchor = low !== high && index === 0 ? "start" : "middle";
    const tick = { x: `${x + (low === high ? slot / 2 : 0)}%`, y: HEIGHT + 17, "text-anchor": anchor };
    return [
      passed + others > 0 &&
        s(
          "a.bar",
          { href: linkTo(span(bar)), "aria-label": about, "data-key": span(bar) },
          s("title", about),
          s("rect.reach", { x: `${x}%`, width: `${slot}%`, height: HEIGHT }),
          s("rect.passed", { ...shape, y: HEIGHT - height(passed), height: height(passed) }),
          s("rect.others", { ...shape, y: HEIGHT - height(passed) - height(others), height: height(others) }),
        ),
      index % every === 0 && s("text", tick, format(low)),
    ];
  });
  const axis = s("line.axis", { x1: 0, x2: "100%", y1: HEIGHT + 0.5, y2: HEIGHT + 0.5 });
  return h("figure.plot", caption(`tallest bar ${whole(tallest)}`), s("svg", { height: HEIGHT + 22 }, axis, drawn));
}
