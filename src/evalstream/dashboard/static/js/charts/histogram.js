// Bars that are links to the episodes in them.

import { h, s } from "../dom.js";
import { compact, plural, whole } from "../format.js";
import { ticks } from "./frame.js";

const HEIGHT = 68;
const WIDEST = 16; // percent
const FEW = 8; // bars, each of which has room for its own label and count

/** How the episode table's filters spell a bar. */
const span = ({ low, high }) => (low === high ? String(low) : `${low}..${high ?? ""}`);

/** Which edges get a label: among many bars, the round ones. */
function labelRule(bars) {
  const [{ low, high }, second] = bars;
  if (!second || (low === high && bars.length <= FEW)) return () => true;
  const round = ticks(low, bars.at(-1).low, 5, second.low - low);
  return (edge) => round.some((tick) => Math.abs(tick - edge) < (second.low - low) / 100);
}

export function histogram(title, bars, format, linkTo) {
  const caption = h("figcaption", title);
  if (!bars.length) return h("figure.plot", caption, h("p.blank", "No data"));
  const tallest = Math.max(...bars.map((bar) => bar.passed + bar.others));
  const slot = Math.min(100 / bars.length, WIDEST);
  const left = (100 - slot * bars.length) / 2;
  const peak = bars.findIndex((bar) => bar.passed + bar.others === tallest);
  const labelled = labelRule(bars);
  const height = (count) => count && Math.max(2, (HEIGHT * count) / tallest);

  const drawn = bars.map((bar, index) => {
    const { low, high, passed, others } = bar;
    const x = left + index * slot;
    const shape = { x: `${x + slot * 0.08}%`, width: `${slot * 0.84}%` };
    const range = low === high ? format(low) : `${format(low)} ${high == null ? "and up" : `to ${format(high)}`}`;
    const about = `${title} ${range}: ${plural(passed + others, "episode")}, ${whole(passed)} passed`;
    const anchor = low !== high && index === 0 ? "start" : "middle";
    const top = HEIGHT - height(passed) - height(others);
    const count = { x: `${x + slot / 2}%`, y: top - 4, "text-anchor": "middle" };
    const tick = { x: `${x + (low === high ? slot / 2 : 0)}%`, y: HEIGHT + 17, "text-anchor": anchor };
    return [
      passed + others > 0 &&
        s(
          "a.bar",
          { href: linkTo(span(bar)), "aria-label": about, "data-key": span(bar) },
          s("title", about),
          s("rect.reach", { x: `${x}%`, width: `${slot}%`, height: HEIGHT }),
          s("rect.passed", { ...shape, y: HEIGHT - height(passed), height: height(passed) }),
          s("rect.others", { ...shape, y: top, height: height(others) }),
          (bars.length <= FEW || index === peak) && s("text.count", count, compact(passed + others)),
        ),
      labelled(low) && s("text", tick, format(low)),
    ];
  });
  const axis = s("line.axis", { x1: 0, x2: "100%", y1: HEIGHT + 0.5, y2: HEIGHT + 0.5 });
  return h("figure.plot", caption, s("svg", { height: HEIGHT + 22 }, axis, drawn));
}
