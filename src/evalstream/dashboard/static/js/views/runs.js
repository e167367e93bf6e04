// The front page: runs by sources.

import { h } from "../dom.js";
import { clock, plural, whole } from "../format.js";
import { changed, runLink } from "../links.js";
import { badge, chip, empty, meter, models, searchBox, select } from "../parts.js";
import { sorted, sortHeading } from "../sorting.js";
import { columnsOf, legend, scoreCell } from "./score-cells.js";

/**
 * @typedef {import("./score-cells.js").Run} Run
 * @typedef {import("./score-cells.js").Table} Table
 * @typedef {import("./score-cells.js").Column} Column
 * @typedef {Record<string, string | undefined>} Params
 * @typedef {{runs: Run[], total: number, table: Table, choices: Record<string, string[]>, directories: string[]}} Answer
 */

const FILTERS = { folder: "Folder", model: "Model", group: "Group", source: "Source", status: "Status" };

export const runs = {
  title: "Runs",
  wide: true,
  ask: (/** @type {Params} */ params) => ["runs", { ...params, sort: null }],
  /**
   * @param {Answer} answer
   * @param {Params} params
   */
  render(answer, params) {
    if (!answer.total) {
      const hint = ["Start one with ", h("code", "evalstream eval arithmetic"), ", and it will appear here."];
      return empty("No runs yet", `Nothing in ${answer.directories.join(" or ")} is a run.`, hint);
    }
    const none = empty("No run matches", h("a", { href: "/" }, "Clear the filters"));
    return [
      toolbar(answer, params),
      h("section.card.results", answer.runs.length ? scoreTable(answer, params.sort ?? "-started") : none),
      answer.runs.length > 0 && legend(answer.table),
    ];
  },
};

/**
 * @param {Answer} answer
 * @param {Params} params
 */
function toolbar({ runs, total, choices }, params) {
  const options = (/** @type {string} */ none, /** @type {string[]} */ values) => [
    ["", none],
    ...sorted(values, "", String).map((value) => [value, value]),
  ];
  const filters = Object.entries(FILTERS).filter(([name]) => choices[name].length || params[name]);
  const ids = runs.map((run) => run.id);
  return h(
    "div.toolbar",
    h("h1", "Runs"),
    h("span.count", { role: "status" }, runs.length < total && `${whole(runs.length)} of `, plural(total, "run")),
    searchBox("Filter runs", params.q),
    filters.map(([name, label]) => select(label, name, options("all", choices[name]), params[name])),
    select("Baseline", "baseline", options("none", ids), params.baseline),
  );
}

/**
 * @param {Answer} answer
 * @param {string} order
 */
function scoreTable({ runs, table }, order) {
  const columns = columnsOf(table);
  const shown = sorted(runs, order, (run, name) => {
    if (name === "run") return run.id;
    if (name === "started") return run.started;
    return columns.find((column) => column.key === name)?.cells[run.id]?.mean;
  });
  const groups = [...new Set(columns.map((column) => column.band))];
  const band = (/** @type {string} */ name) => {
    const members = columns.filter((column) => column.band === name);
    return h("th.band", { colspan: members.length, scope: "colgroup" }, members[0].group);
  };
  const headings = columns.map(({ key, title, kind }) => sortHeading(order, key, title, { numeric: true, kind }));
  const head = h(
    "thead",
    columns.some((column) => column.group) && h("tr.bands", h("td"), h("td"), groups.map(band)),
    h("tr", sortHeading(order, "run", "Run"), sortHeading(order, "started", "Started", { numeric: true }), headings),
  );
  const rows = shown.map((run) => row(run, table, columns));
  return h("div.scroller", h("table.runs", head, h("tbody", rows)));
}

/**
 * @param {Run} run
 * @param {Table} table
 * @param {Column[]} columns
 */
function row(run, table, columns) {
  const split = run.id.lastIndexOf("/") + 1;
  const folder = split > 0 && run.id.slice(0, split - 1);
  const flags = [
    run.id === table.baseline && chip("baseline", "accent"),
    run.online && chip(run.step == null ? "online" : `step ${run.step}`),
    table.runs[run.id].mixed && chip("mixed", "warn"),
    run.waiting && chip("outage", "bad"),
  ];
  return h(
    "tr",
    { "data-key": run.id },
    h(
      "td.name",
      h(
        "div",
        folder && h("a.folder", { href: changed({ folder: folder.split("/")[0] }) }, `${folder}/`),
        h("a.row", { href: runLink(run.id), title: run.id }, run.id.slice(split)),
        flags,
      ),
      h("div.quiet", models(run.models), run.note, run.reading && " reading…"),
    ),
    h("td.when", h("div", clock("ago", run.started)), h("div", badge(run.status)), progress(run)),
    columns.map((column) => scoreCell(run, column, table.baseline)),
  );
}

/** @param {Run} run */
function progress({ status, sources }) {
  const sum = (/** @type {"scored" | "errors" | "planned"} */ key) => sources.reduce((all, one) => all + one[key], 0);
  const parts = [
    ["scored", sum("scored")],
    ["error", sum("errors")],
  ];
  return status === "running" && meter(parts, sum("planned"), `${whole(sum("scored"))} / ${whole(sum("planned"))}`);
}
