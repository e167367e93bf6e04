// One endpoint's cap on episodes in flight over time, with the reason for each change.

import { extent, frame } from "../charts/frame.js";
import { h, s } from "../dom.js";
import { timeOfDay, whole } from "../format.js";
import { fold, table } from "../parts.js";

export function concurrency({ endpoint, changes, total }, until) {
  const [first, [lastAt, cap, reason]] = [changes[0][0], changes.at(-1)];
  const heading = h("header", h("h2", "Concurrency"), h("span.quiet", endpoint));
  const caption = ["Cap on episodes in flight", h("span", `last set to ${whole(cap)} (${reason})`)];
  if (total === 1) return h("section.card.caps", { "data-key": endpoint }, heading, h("p.lone", `${cap}: ${reason}`));

  const end = Math.max(until ?? 0, lastAt, first + 1);
  const most = Math.max(...changes.map(([, value]) => value));
  const chart = frame({ across: extent([first, end], 0.02), up: [0, most * 1.1 || 1], height: 110 });
  const stairs = changes.flatMap(([at, value], index) => [[at, value], [changes[index + 1]?.[0] ?? end, value]]);
  const dots = changes.map(([at, value, why]) =>
    s("circle", { cx: chart.x(at), cy: chart.y(value), r: 3.5 }, s("title", `${timeOfDay(at)}, ${value}: ${why}`)),
  );
  const area = chart.shape("polygon", [[first, 0], ...stairs, [end, 0]]);
  const labels = [0, 1 / 3, 2 / 3, 1].map((share) => first + share * (end - first)).map((at) => [at, timeOfDay(at)]);
  const rows = changes.map(([at, value, why]) =>
    h("tr", h("td.quiet", timeOfDay(at)), h("td.number", whole(value)), h("td", why)),
  );
  const title = total > changes.length ? `The last ${whole(changes.length)} changes` : `Changes (${whole(total)})`;
  return h(
    "section.card.caps",
    { "data-key": endpoint },
    heading,
    chart.draw(caption, s("g.series.band.series-0", area, chart.shape("polyline", stairs), dots), labels, 1),
    h("div.details", fold("changes", title, table(["Time", "#Cap", "Reason"], rows.reverse(), "narrow"))),
  );
}
