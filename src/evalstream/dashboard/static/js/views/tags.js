// A source's scores by tag, which can be sorted and searched.

import { intervalBar } from "../charts/interval.js";
import { h } from "../dom.js";
import { figure, interval, whole } from "../format.js";
import { fold, searchBox, table } from "../parts.js";
import { sorted, sortHeading } from "../sorting.js";

/** @typedef {{reward: {mean?: number, ci95?: number[]}, scored: number, planned: number, errors: number}} Scores */

const MOST_TAGS = 300;

/**
 * @param {Record<string, Scores>} tags
 * @param {[number, number]} range
 * @param {(filters: object) => string} episodes
 * @param {Record<string, string | undefined>} params
 */
export function tagTable(tags, range, episodes, { tag_q = "", tag_sort }) {
  const all = Object.entries(tags);
  if (!all.length) return null;
  const order = tag_sort ?? "tag";
  const matching = all.filter(([tag]) => tag.toLowerCase().includes(tag_q.toLowerCase()));
  const rows = sorted(matching, order, ([tag, { reward, scored, errors }], column) =>
    column === "tag" ? tag : { score: reward.mean, scored, errors }[column],
  );
  const heading = (/** @type {string} */ label) =>
    sortHeading(order, label.toLowerCase(), label, { numeric: label !== "Tag", parameter: "tag_sort" });
  const row = (/** @type {[string, Scores]} */ [tag, { reward, scored, planned, errors }]) =>
    h(
      "tr",
      h("td", h("a.row", { href: episodes({ tag }) }, tag)),
      h("td.number", figure(reward.mean)),
      h("td.quiet", interval(reward.ci95)),
      h("td.wide", intervalBar(reward.mean, reward.ci95, range)),
      h("td.number", `${whole(scored)} / ${whole(planned)}`),
      h("td.number", whole(errors)),
    );
  const headings = [heading("Tag"), heading("Score"), "95% interval", " ", heading("Scored"), heading("Errors")];
  const content = [
    searchBox("Search tags", tag_q, "tag_q"),
    table(headings, rows.slice(0, MOST_TAGS).map(row), "by-tag"),
    rows.length > MOST_TAGS &&
      h("p.quiet", `The first ${MOST_TAGS} of ${whole(rows.length)}. Sort or search for others.`),
  ];
  return fold("tags", `By tag (${whole(all.length)})`, content, Boolean(tag_q || tag_sort));
}
