// The episode table.

import { h } from "../dom.js";
import { brief, clock, duration, plural, whole } from "../format.js";
import { changed, episodeLink, runLink } from "../links.js";
import { badge, chip, empty, searchBox, select, stateName, table } from "../parts.js";
import { runHeading } from "./run.js";

const SHOWS = ["live", "scored", "passed", "failed", "error", "truncated", "unparsed", "diverged", "unfinished"];
const NARROWERS = ["task", "tag", "reward", "tokens", "turns", "seconds"];
const choices = (values, name = String) => [["", "all"], ...values.map((value) => [value, name(value)])];

export const episodes = {
  title: "Episodes",
  ask: (params) => ["episodes", params],
  render(data, params) {
    const { run, rows, total } = data;
    const sorter = (name, label, numeric) => sortHeading(params.sort ?? "-at", name, label, numeric);
    const headings = [
      sorter("task", "Task"),
      run.sources.length > 1 && sorter("source", "Source"),
      run.online && sorter("step", "Step", true),
      sorter("state", "State"),
      "First prompt and last reply",
      sorter("reward", "Reward", true),
      sorter("turns", "Turns", true),
      sorter("tokens", "Tokens", true),
      sorter("seconds", "Time", true),
      sorter("at", "Ended", true),
    ];
    const filtered = Object.keys(params).some((name) => !["run", "sort", "page"].includes(name));
    const none = filtered
      ? empty("No episode matches", h("a", { href: runLink(run.id, "episodes") }, "Clear the filters"))
      : empty("No episode has started yet");
    return [
      runHeading(run.id, run, "episodes"),
      h(
        "div.toolbar",
        searchBox("Search transcripts, tasks and errors", params.q),
        (run.sources.length > 1 || params.source) && select("Source", "source", choices(run.sources), params.source),
        run.online && select("Step", "step", choices(run.steps), params.step),
        select("Show", "show", choices(SHOWS, stateName), params.show),
        NARROWERS.filter((name) => params[name]).map((name) => narrower(name, params[name])),
        h("span.count.last", { role: "status" }, plural(total, "episode")),
      ),
      h("section.card.results", total ? table(headings, rows.map((row) => line(run, row)), "episodes") : none),
      pager(data),
    ];
  },
};

function sortHeading(sort, name, label, numeric) {
  const order = sort === name ? "ascending" : sort === `-${name}` ? "descending" : null;
  const next = order === "descending" || (!order && !numeric) ? name : `-${name}`;
  const anchor = h("a", { href: changed({ sort: next }), "data-stay": true }, label);
  return h("th", { scope: "col", class: numeric && "number", "aria-sort": order }, anchor);
}

function narrower(name, value) {
  const [low, high] = ["task", "tag"].includes(name) ? [value] : value.split("..");
  const text = high === undefined ? `${name}: ${low}` : [low && `${low} ≤`, name, high && `< ${high}`].join(" ").trim();
  return h("a.filter", { href: changed({ [name]: null }), "aria-label": `Remove the filter ${text}` }, text, " ×");
}

function line(run, row) {
  const live = row.state === "live";
  const flags = [
    live && row.phase !== "rollout" && chip(row.phase),
    row.stop && row.stop !== "done" && chip(row.stop, "warn"),
    row.unparsed && chip("unparsed", "warn"),
    row.diverged && chip("diverged", "warn"),
  ];
  const name = [h("span.task", { title: row.task }, row.task), h("span.quiet", `#${row.rollout}`)];
  return h(
    "tr",
    { "data-key": episodeLink("", row) },
    h("td", h("a.row", { href: episodeLink(run.id, row) }, name)),
    run.sources.length > 1 && h("td", row.source),
    run.online && h("td.number", row.step),
    h("td", badge(row.state), flags),
    h("td.glance", h("div.quiet", row.prompt || "\u00a0"), h("div", { class: row.error && "bad" }, row.error || row.reply || "\u00a0")),
    h("td.number.strong", brief(row.reward)),
    h("td.number", whole(row.turns)),
    h("td.number", whole(row.tokens)),
    h("td.number", live ? clock("elapsed", row.since) : duration(row.seconds)),
    h("td.number.quiet", clock("ago", row.at)),
  );
}

function pager({ page, pages, size, total }) {
  if (pages === 1) return null;
  const turn = (to, rel, label) =>
    h("a.button", to >= 1 && to <= pages ? { href: changed({ page: to }), rel } : { "aria-disabled": "true" }, label);
  const range = `${whole((page - 1) * size + 1)}–${whole(Math.min(total, page * size))} of ${whole(total)}`;
  return h("nav.pager", { "aria-label": "Pages" }, turn(page - 1, "prev", "Previous"), range, turn(page + 1, "next", "Next"));
}
