// An estimate and its interval, on the scale of what is possible.

import { s } from "../dom.js";
import { brief } from "../format.js";

export function intervalBar(mean, ends, [least, most], { labels = false, zero = false, tone } = {}) {
  const [low, high] = [Math.min(least, mean ?? least, ...(ends ?? [])), Math.max(most, mean ?? most, ...(ends ?? []))];
  const x = (value) => `${(100 * (value - low)) / (high - low || 1)}%`;
  const line = (kind, from, to) => s(`line.${kind}`, { x1: x(from), x2: x(to), y1: 8, y2: 8 });
  const label = (value, anchor) => s("text", { x: x(value), y: 29, "text-anchor": anchor }, brief(value));
  return s(
    "svg.interval",
    { class: tone, height: labels ? 32 : 16, "aria-hidden": "true" },
    line("track", low, high),
    ends && line("span", ...ends),
    zero && s("line.zero", { x1: x(0), x2: x(0), y1: 0, y2: 16 }),
    mean != null && s("circle", { cx: x(mean), cy: 8, r: 4.5 }),
    labels && [label(low, "start"), zero && label(0, "middle"), label(high, "end")],
  );
}
