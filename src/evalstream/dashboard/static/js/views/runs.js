// The list of runs.

import { h } from "../dom.js";
import { clock, figure, interval, plural, whole } from "../format.js";
import { runLink } from "../links.js";
import { badge, chip, empty, meter, models, searchBox, table } from "../parts.js";

const MOST_SOURCES = 4;

export const runs = {
  title: "Runs",
  ask: () => ["runs", {}],
  render({ runs, directories }, { q = "" }) {
    if (!runs.length) {
      const hint = ["Start one with ", h("code", "evalstream eval arithmetic"), ", and it will appear here."];
      return empty("No runs yet", `Nothing in ${directories.join(" or ")} is a run.`, hint);
    }
    const shown = runs.filter((run) => wordsOf(run).includes(q.toLowerCase()));
    const headings = ["Run", "Status", "Source", "#Score", "95% interval", "Scored", "#Last write"];
    return [
      h("div.toolbar", h("h1", "Runs"), h("span.count", plural(shown.length, "run")), searchBox("Filter runs", q)),
      h("section.card", shown.length ? table(headings, shown.map(row), "runs") : empty("No run matches")),
    ];
  },
};

const wordsOf = (run) =>
  [run.id, run.status, ...[...run.models, ...run.sources].map(({ name }) => name)].join(" ").toLowerCase();

function row(run) {
  const sources = run.sources.slice(0, MOST_SOURCES);
  const more = run.sources.length - sources.length;
  const each = (render) => sources.map((source) => h("div.line", render(source)));
  const step = run.online && chip(run.step == null ? "online" : `step ${run.step}`);
  return h(
    "tr",
    { "data-key": run.id },
    h("td.name", h("a.row", { href: runLink(run.id) }, run.id), h("div.quiet", models(run.models))),
    h("td", badge(run.status), h("div", step)),
    h("td", each(({ name }) => name), h("div.quiet", run.note, more > 0 && `and ${more} more`)),
    h("td.number.strong", each(({ reward }) => figure(reward?.mean))),
    h("td.quiet", each(({ reward }) => interval(reward?.ci95))),
    h("td", each((source) => progress(source, run.online))),
    h("td.number.quiet", clock("ago", run.updated)),
  );
}

function progress({ scored, errors, planned }, online) {
  if (scored == null && online) return h("span.quiet", "not played at this step");
  if (scored == null) return h("span.quiet", `${whole(planned)} planned; open it to count`);
  const text = `${whole(scored)} / ${whole(planned)}`;
  const bar = meter([["scored", scored], ["error", errors]], planned, text);
  return [bar, text, errors > 0 && chip(plural(errors, "error"), "bad")];
}
