// What every page of a run starts with: its name, status and tabs.

import { h } from "../dom.js";
import { clock, date, plural, timeOfDay } from "../format.js";
import { link, runLink } from "../links.js";
import { badge, models, notice } from "../parts.js";

const TABS = [["", "Overview"], ["episodes", "Episodes"], ["config", "Config"], ["logs", "Logs"]];

/** `run` is null where the stream cannot be read. */
export function runHeading(id, run, current, { up = current ? runLink(id) : "/", warn = true } = {}) {
  const tab = ([view, name]) => h("a", { href: runLink(id, view), "aria-current": view === current && "page" }, name);
  const platform = ({ monitor, url }) =>
    h("a.platform", { href: url, target: "_blank", rel: "noopener noreferrer" }, `Open in ${monitor} ↗`);
  return [
    h(
      "header.run",
      h("div.title", h("a.up", { href: up, rel: "up", "aria-label": "Up" }, "←"), h("h1", id), run && badge(run.status)),
      run &&
        h(
          "p.meta",
          models(run.models),
          run.started && h("span", `started ${date(run.started)}`),
          run.attempts > 1 && h("span", plural(run.attempts, "attempt")),
          run.links.map(platform),
        ),
      h(
        "nav.tabs",
        { "aria-label": "Run" },
        TABS.map(tab),
        h("a", { href: link("/compare", { b: id }) }, "Compare"),
      ),
    ),
    run?.outages.map(outage),
    run && warn && warnings(run),
  ];
}

const outage = ({ endpoint, since, until, reason }) =>
  notice(
    "bad",
    [`Waiting for ${endpoint} since ${timeOfDay(since)} (`, clock("elapsed", since), ")"],
    until && `, and until ${timeOfDay(until)} at most`,
    `: ${reason}`,
  );

function warnings({ online, stopped, resume, changes, damaged }) {
  const lines = damaged.lines.join(", ") + (damaged.count > damaged.lines.length ? ", …" : "");
  return [
    (stopped || resume) &&
      notice("warn", stopped && [`Stopped: ${stopped}`, h("br")], resume && [online ? "To resume: " : "Episodes are owed. To resume: ", h("code", resume)]),
    changes.length > 0 && notice("warn", `This run mixes results from before and after a change. ${changes.join("; ")}`),
    damaged.count > 0 &&
      notice("bad", `Skipped ${plural(damaged.count, "damaged line")} of traces.jsonl (${lines}). The rest counts.`),
  ];
}
