// Axes for a line chart. Across, all is in percent, so a chart fits any width without being measured.

import { h, s } from "../dom.js";
import { brief } from "../format.js";

/** Round values within [low, high]. */
export function ticks(low, high, count, least = 0) {
  const rough = Math.max((high - low) / count, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => (first + index) * step);
}

/** The least and the most of some values, a little apart even if they are all one. */
export function extent(values, margin = 0) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const room = high > low ? (high - low) * margin : Math.abs(low) / 10 || 0.5;
  return [low - room, high + room];
}

export function frame({ across: [left, right], up: [bottom, top], height }) {
  const percent = (value) => (100 * (value - left)) / (right - left);
  const x = (value) => `${percent(value)}%`;
  const y = (value) => height * (1 - (value - bottom) / (top - bottom));
  const stretched = { viewBox: `0 0 100 ${height}`, preserveAspectRatio: "none", height };
  return {
    x,
    y,
    /** A "polyline" or "polygon" through [x, y] points. */
    shape: (selector, points) =>
      s("svg", stretched, s(selector, { points: points.map(([a, b]) => `${percent(a)},${y(b)}`).join(" ") })),
    /** `labels` are [x, text], for the foot. */
    draw: (caption, marks, labels = [], leastStep = 0) =>
      h(
        "figure.lines",
        h("figcaption", caption),
        s(
          "svg",
          { height: height + (labels.length ? 24 : 6) },
          ticks(bottom, top, height / 32, leastStep).map((value) => [
            s("line.grid", { x1: 0, x2: "100%", y1: y(value), y2: y(value) }),
            s("text", { x: -10, y: y(value) + 4, "text-anchor": "end" }, brief(value)),
          ]),
          s("line.axis", { x1: 0, x2: "100%", y1: height, y2: height }),
          labels.map(([at, text]) => s("text", { x: x(at), y: height + 18, "text-anchor": "middle" }, text)),
          marks,
        ),
      ),
  };
}
