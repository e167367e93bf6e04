// Two runs, or two steps, on the tasks that they share.

import { intervalBar } from "../charts/interval.js";
import { h } from "../dom.js";
import { date, figure, interval, plural, rewardText, signed, whole } from "../format.js";
import { changed, episodeLink, runLink } from "../links.js";
import { badge, empty, models, notice, pager, select, table } from "../parts.js";

const VERDICTS = { better: ["passed", "B is better"], worse: ["error", "B is worse"] };

export const compare = {
  title: "Compare",
  ask: (params) => ["compare", params],
  render({ choices: runs, a, b, sources }, params) {
    const swapped = changed({ a: params.b, a_step: params.b_step, b: params.a, b_step: params.a_step });
    const unpaired = (side, run) =>
      run.unpaired.length > 0 && notice("warn", `Only in ${side}: ${run.unpaired.join(", ")}`);
    return [
      h("div.toolbar", h("h1", "Compare"), h("a.button.last", { href: swapped }, "Swap A and B")),
      h("div.sides", side("a", "A, the baseline", runs, a, params), side("b", "B, the candidate", runs, b, params)),
      sources
        ? [
            unpaired("A", a),
            unpaired("B", b),
            sources.map((source) => comparison(a, b, source)),
            !sources.length && empty("These runs have no source in common"),
          ]
        : empty("Choose two runs", "They are compared task by task, on the tasks that both have scored."),
    ];
  },
};

const choice = ({ id, models, started }) => [id, [id, ...models.map(({ name }) => name), date(started)].join(" · ")];

function side(name, label, runs, run, params) {
  const step = `${name}_step`;
  return h(
    "section.card.side",
    h(
      "div.pickers",
      select(label, name, [["", "choose a run"], ...runs.map(choice)], params[name], step),
      run?.steps.length > 0 && select("Step", step, run.steps.map((at) => [at, at]), run.step),
    ),
    run && h("p.meta", badge(run.status), models(run.models), h("a", { href: runLink(run.id, "", { step: run.step }) }, "Open")),
  );
}

function comparison(a, b, found) {
  const { names, difference, ci95, p_value, flips, config } = found;
  const [tone, verdict] = VERDICTS[found.verdict] ?? ["neutral", found.verdict];
  const reach = Math.max(...[difference ?? 0, ...(ci95 ?? [])].map(Math.abs)) * 1.2 || 1;
  const end = Number(reach.toPrecision(2));
  const tile = (label, value, note) => h("div.tile", h("span.label", label), h("strong", value), h("span.quiet", note));
  const opener = (run, side) => (task, rollouts) =>
    episodeLink(run.id, { source: names[side], step: run.step, task, rollout: rollouts[side] });
  const list = (direction) => flipped(names[0], direction, flips[direction], opener(a, 0), opener(b, 1));
  const configRow = ([key, ...values]) => h("tr", h("td", h("code", key)), values.map((value) => h("td.prose", value ?? "unset")));
  return h(
    "section.card.source",
    { "data-key": names[0], "aria-label": names[0] },
    h("header", h("h2", [...new Set(names)].join(" and ")), badge(tone, verdict)),
    h(
      "div.figures",
      h(
        "div.score",
        h("div.label", "B minus A"),
        h("div.headline", h("strong", signed(difference)), ci95 && h("span", `95% ${interval(ci95)}`)),
        intervalBar(difference, ci95, [-end, end], { labels: true, zero: true, tone }),
      ),
      h(
        "div.tiles",
        tile("A", figure(found.mean_a), "on paired tasks"),
        tile("B", figure(found.mean_b), "on paired tasks"),
        tile("p-value", p_value != null && p_value < 0.001 ? "<0.001" : figure(p_value), found.sequential ? "sequential" : "two-sided"),
        tile("Paired tasks", whole(found.tasks), `${whole(flips.better.total + flips.worse.total)} moved`),
      ),
    ),
    found.notes.map((note) => notice("warn", note)),
    config.length > 0 && h("div.block", table(["Config that differs", "A", "B"], config.map(configRow))),
    h("div.flips", list("worse"), list("better")),
  );
}

function flipped(source, direction, flips, inA, inB) {
  const { total, tasks } = flips;
  const row = ({ task, task_b, rollouts, prompt, a, b }) =>
    h(
      "tr",
      { "data-key": task },
      h("td.glance", h("div", { title: task }, prompt || task)),
      h("td.number", h("a", { href: inA(task, rollouts), "aria-label": `${task} in A: ${rewardText(a)}` }, rewardText(a))),
      h("td.number", h("a.row", { href: inB(task_b, rollouts), "aria-label": `${task_b} in B: ${rewardText(b)}` }, rewardText(b))),
    );
  return h(
    "div",
    { class: direction },
    h("h3", `${plural(total, "task")} ${direction} in B`),
    total > 0 && table(["Task", "#A", "#B"], tasks.map(row)),
    pager(flips, (page) => changed({ source, [direction]: page }), { keys: false }),
  );
}
