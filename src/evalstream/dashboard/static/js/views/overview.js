// A run at a glance: the curves of an online run, each source, and the concurrency cap.

import { h } from "../dom.js";
import { empty, select } from "../parts.js";
import { concurrency } from "./concurrency.js";
import { curves } from "./curves.js";
import { runHeading } from "./run.js";
import { sourceCard } from "./source.js";

export const overview = {
  ask: ({ run, step }) => ["overview", { run, step }],
  render(data, params) {
    const { run, step, sources } = data;
    const steps = [["", "latest"], ...run.steps.map((at) => [at, at])];
    return [
      runHeading(run.id, run, ""),
      run.online && curves(data),
      step != null && h("div.toolbar", h("h2", `Step ${step}`), select("Step", "step", steps, params.step)),
      sources.map((source) => sourceCard(run, step, source, params)),
      !sources.length && empty(step == null ? "No checkpoint has been evaluated yet" : "Nothing was played at this step"),
      data.concurrency.map((endpoint) => concurrency(endpoint, data.until)),
    ];
  },
};
