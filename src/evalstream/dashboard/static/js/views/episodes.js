// The episode table.

import { h } from "../dom.js";
import { clock, duration, plural, rewardText, whole } from "../format.js";
import { changed, episodeLink, runLink } from "../links.js";
import { badge, chip, empty, pager, searchBox, select, stateName, table } from "../parts.js";
import { sortHeading } from "../sorting.js";
import { runHeading } from "./run.js";

const SHOWS = ["live", "scored", "passed", "failed", "error", "truncated", "unparsed", "diverged", "unfinished"];
const NARROWERS = ["task", "tag", "reward", "tokens", "turns", "seconds"];
const choices = (values, name = String) => [["", "all"], ...values.map((value) => [value, name(value)])];

export const episodes = {
  title: "Episodes",
  wide: true,
  ask: (params) => ["episodes", params],
  render(data, params) {
    const { run, rows, total } = data;
    const { run: _run, page: _page, ...filters } = { sort: "-at", ...params };
    const sorter = (name, label, numeric) => sortHeading(filters.sort, name, label, { numeric });
    const graded = rows.some((row) => (row.answer ?? row.gold ?? row.reason) != null);
    const columns = { source: run.sources.length > 1 && !params.source, graded };
    const list = String(new URLSearchParams(filters));
    const headings = [
      sorter("task", "Task"),
      columns.source && sorter("source", "Source"),
      run.online && sorter("step", "Step", true),
      sorter("state", "State"),
      "Prompt, and the end of the reply",
      graded && "Read, and expected",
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
      h("section.card.results", total ? table(headings, rows.map((row) => line(run, row, columns, list)), "episodes") : none),
      pager(data, (page) => changed({ page })),
    ];
  },
};

function narrower(name, value) {
  const [low, high] = ["task", "tag"].includes(name) ? [value] : value.split("..");
  const text = high === undefined ? `${name}: ${low}` : [low && `${low} ≤`, name, high && `< ${high}`].join(" ").trim();
  return h("a.filter", { href: changed({ [name]: null }), "aria-label": `Remove the filter ${text}` }, text, " ×");
}

function line(run, row, columns, list) {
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
    h("td", h("a.row", { href: episodeLink(run.id, row, list) }, name)),
    columns.source && h("td", row.source),
    run.online && h("td.number", row.step),
    h("td", badge(row.state), flags),
    h("td.glance", h("div.quiet", row.prompt || "\u00a0"), gist(row)),
    columns.graded && grading(row),
    h("td.number.strong", rewardText(row.reward)),
    h("td.number", whole(row.turns)),
    h("td.number", whole(row.tokens)),
    h("td.number", live ? clock("elapsed", row.since) : duration(row.seconds)),
    h("td.number.quiet", clock("ago", row.at)),
  );
}

/** What a search found, else the error, else the reply, which is cut at its start so that its end shows. */
function gist({ snippet, error, reply }) {
  if (snippet) return h("div.snippet", snippet[0], h("mark", snippet[1]), snippet[2]);
  return error ? h("div.bad", error) : h("div.ending", h("bdi", reply || "\u00a0"));
}

function grading({ answer, gold, reason }) {
  const pair = (name, value) => value != null && h("span", { title: value }, h("span.quiet", `${name} `), h("code", value));
  return h("td.grading", h("div.pair", pair("read", answer), pair("gold", gold)), h("div.quiet", { title: reason }, reason));
}
