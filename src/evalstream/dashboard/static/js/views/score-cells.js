// The columns and cells of the table of runs. results/table.py works out every figure and mark.

import { h } from "../dom.js";
import { figure, interval, plural, signed, whole } from "../format.js";
import { link, runLink } from "../links.js";

/**
 * @typedef {keyof typeof MARKS} Mark
 * @typedef {{mean?: number, ci95?: number[], difference?: number, difference_ci95?: number[], marks: Mark[],
 *   significant?: boolean, tasks?: number, of_tasks?: number, verdict?: string}} Cell
 * @typedef {{sources: Record<string, Cell>, groups: Record<string, Cell>, average: Cell, mixed: boolean}} Row
 * @typedef {{baseline?: string, sources: Record<string, {group?: string, averaged: boolean}>,
 *   runs: Record<string, Row>}} Table
 * @typedef {{name: string, scored: number, planned: number, errors: number}} Progress
 * @typedef {{id: string, status: string, started: number, models: object[], sources: Progress[], online?: boolean,
 *   step?: number, note?: string, waiting?: boolean, reading?: boolean}} Run
 * @typedef {{key: string, title: string, kind: "source" | "average", band: string, group?: string,
 *   cells: Record<string, Cell | undefined>}} Column
 */

// The letters are those of `evalstream table`.
const MARKS = {
  incomplete: ["i", "some episodes have no score"],
  other_tasks: ["t", "measured on other tasks than its column"],
  other_judge: ["j", "graded by another judge than its column"],
  missing: ["m", "the run lacks one of the sources"],
};
const SHADES = 5;

/**
 * The overall average, then the sources, with each group's average before its members. An average of one is left out.
 * @param {Table} table
 * @returns {Column[]}
 */
export function columnsOf({ sources, runs }) {
  const cells = (/** @type {(row: Row) => Cell} */ pick) =>
    Object.fromEntries(Object.entries(runs).map(([id, row]) => [id, pick(row)]));
  const averaged = Object.values(sources).filter((source) => source.averaged);
  /** @type {Map<string, Column>} */
  const columns = new Map();
  const add = (/** @type {Column} */ column) => columns.set(column.key, column);
  if (averaged.length > 1) {
    add({ key: "average", title: "Average", kind: "average", band: "", cells: cells((row) => row.average) });
  }
  for (const [name, { group }] of Object.entries(sources)) {
    const place = { band: group ? `group:${group}` : `source:${name}`, group };
    const members = averaged.filter((source) => source.group === group).length;
    if (group && members > 1 && members < averaged.length) {
      add({ ...place, key: place.band, title: "average", kind: "average", cells: cells((row) => row.groups[group]) });
    }
    add({ ...place, key: `source:${name}`, title: name, kind: "source", cells: cells((row) => row.sources[name]) });
  }
  const all = [...columns.values()]; // an object puts names such as "2024" first, which may part them from their group
  return [...new Set(all.map(({ band }) => band))].flatMap((band) => all.filter((column) => column.band === band));
}

/**
 * @param {Run} run
 * @param {Column} column
 * @param {string} [baseline]
 */
export function scoreCell(run, column, baseline) {
  const cell = column.cells[run.id];
  if (!cell) return h("td.score");
  const source = column.kind === "source" ? run.sources.find(({ name }) => name === column.title) : undefined;
  const about = [
    `${run.id}, ${column.title}: ${figure(cell.mean)}${cell.ci95 ? `, 95% ${interval(cell.ci95)}` : ""}`,
    source && `${whole(source.scored)} of ${plural(source.planned, "episode")}, ${plural(source.errors, "error")}`,
    ...cell.marks.map((mark) => MARKS[mark][1]),
  ];
  const ungraded = cell.mean == null && source?.scored;
  const href = runLink(run.id, "episodes", { source: source?.name, step: run.step });
  return h(
    "td.score",
    { class: [column.kind, ...rank(cell, column)].join(" "), title: about.filter(Boolean).join("\n") },
    h(
      "a.mean",
      { href },
      ungraded ? h("span.quiet", "not graded") : figure(cell.mean),
      cell.marks.length > 0 && h("sup", cell.marks.map((mark) => MARKS[mark][0]).join("")),
    ),
    h("div.margin", margin(cell, source)),
    stoppedOn(cell) && h("div.margin", stoppedOn(cell)),
    cell.difference != null && difference(cell, link("/compare", { a: baseline, b: run.id, b_step: run.step })),
  );
}

/** @param {Cell} cell */
const stoppedOn = ({ tasks = 0, of_tasks = 0 }) => tasks < of_tasks && `${whole(tasks)} of ${whole(of_tasks)} tasks`;

/**
 * The classes for a cell's place among the unmarked cells of its column.
 * @param {Cell} cell
 * @param {Column} column
 */
function rank({ mean, marks }, { cells }) {
  if (marks.length) return ["marked"];
  const means = Object.values(cells).flatMap((one) => (one?.mean == null || one.marks.length ? [] : [one.mean]));
  const [low, high] = [Math.min(...means), Math.max(...means)];
  if (mean == null || low === high) return [];
  return [`shade-${Math.round((SHADES * (mean - low)) / (high - low))}`, mean === high ? "best" : ""];
}

/**
 * @param {Cell} cell
 * @param {Progress} [source]
 */
function margin({ mean, ci95 }, source) {
  if (source && (source.scored < source.planned || mean == null)) {
    return h("span", { class: source.errors > 0 && "bad" }, `${whole(source.scored)} / ${whole(source.planned)}`);
  }
  return ci95?.map((end) => figure(end).replace(/^0\./, ".")).join("–");
}

/**
 * @param {Cell} cell
 * @param {string} href
 */
function difference({ difference = 0, difference_ci95, significant, verdict }, href) {
  const tone = significant && (difference > 0 ? "better" : "worse");
  const title = `From the baseline: ${signed(difference)}, 95% ${interval(difference_ci95)}`;
  const finding = verdict ? ` ${verdict}` : significant && "*";
  return h("a.difference", { href, class: tone, title }, signed(difference), finding);
}

/** @param {Table} table */
export function legend(table) {
  const cells = columnsOf(table).flatMap((column) => Object.values(column.cells).flatMap((cell) => cell ?? []));
  const used = new Set(cells.flatMap((cell) => cell.marks));
  const marks = Object.entries(MARKS).filter(([mark]) => used.has(/** @type {Mark} */ (mark)));
  return h(
    "p.legend.notes",
    h("span", "Under each score is its 95% interval. A deeper shade is higher in its column."),
    table.baseline && h("span", "Differences are paired; * means p < 0.05 after Holm's correction."),
    cells.some((cell) => cell.verdict) && h("span", "A verdict in words is that of the run's own sequential test."),
    cells.some(stoppedOn) && h("span", "A count of tasks is the random sample on which [until] stopped the source."),
    marks.map(([, [letter, meaning]]) => h("span", h("b", letter), ` ${meaning}`)),
    marks.length > 0 && h("span", "A marked score enters no average."),
  );
}
