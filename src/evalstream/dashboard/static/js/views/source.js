// One source: progress against the plan, its score, the rates that qualify it, and its plots.

import { histogram } from "../charts/histogram.js";
import { intervalBar } from "../charts/interval.js";
import { h } from "../dom.js";
import { brief, compact, duration, figure, interval, plural, rate, whole } from "../format.js";
import { runLink } from "../links.js";
import { chip, facts, fold, meter, notice, table } from "../parts.js";
import { tagTable } from "./tags.js";

export function sourceCard(run, step, { name, summary, plots, live, range, graded, last_error }, params) {
  const episodes = (params) => runLink(run.id, "episodes", { source: name, step, ...params });
  const plot = (title, measure, format) =>
    histogram(title, plots[measure], format, (span) => episodes({ show: "scored", [measure]: span }));
  return h(
    "section.card.source",
    { "data-key": name, "aria-label": name },
    h(
      "header",
      h("h2", h("a", { href: episodes() }, name)),
      h("span.quiet", `${plural(summary.tasks, "task")} × ${plural(summary.group_size, "rollout")}`),
      progress(summary, live, episodes),
    ),
    h("div.figures", graded ? score(summary, range) : noScore(), h("div.tiles", graded && passes(summary), rates(summary, episodes))),
    summary.until && notice("neutral", decision(summary.until)),
    summary.redrawn > 0 &&
      notice("warn", `${plural(summary.redrawn, "episode")} drawn again by --redo error. A second draw flatters the model.`),
    last_error && notice("bad", "Last error: ", h("a", { href: episodes({ show: "error" }) }, last_error)),
    summary.scored > 0 && [
      h(
        "div.plots",
        graded && plot("Reward", "reward", brief),
        plot("Output tokens", "tokens", compact),
        plot("Turns", "turns", compact),
        plot("Seconds", "seconds", brief),
      ),
      h("p.legend", graded && [h("span.key.passed", "passed"), h("span.key.others", "not passed")], "A bar opens its episodes."),
    ],
    h("div.details", spending(summary), graded && tagTable(summary.tags, range, episodes, params), breakdowns(summary, graded)),
  );
}

function decision({ tasks, of_tasks, reason, test }) {
  const outcome = tasks < of_tasks ? `stopped it on ${whole(tasks)} of ${whole(of_tasks)} tasks` : "played every task";
  return `[until] ${outcome}: ${reason}.${test ? ` The difference lies in ${interval(test.ci95)}.` : ""}`;
}

function progress({ scored, errors, planned }, live, episodes) {
  const text = `${whole(scored)} / ${whole(planned)} scored`;
  return h(
    "div.progress",
    live > 0 && h("a.badge.live", { href: episodes({ show: "live" }) }, `${whole(live)} live`),
    h("span", text),
    meter([["scored", scored], ["error", errors], ["live", live]], planned, text),
  );
}

function score({ reward, owed, scored, seats }, range) {
  const demo = Object.values(seats).some((seat) => seat.demo && seat.role === "policy");
  return h(
    "div.score",
    h("div.label", owed && scored ? "Score so far" : "Score", demo && chip("demo model", "warn")),
    h("div.headline", h("strong", figure(reward.mean)), reward.ci95 && h("span", `95% ${interval(reward.ci95)}`)),
    intervalBar(reward.mean, reward.ci95, range, { labels: true }),
    reward.bounds &&
      scored > 0 &&
      h("p.quiet", `With ${whole(owed)} owed, the final mean lies in ${interval(reward.bounds)}.`),
  );
}

const noScore = () =>
  h("div.score", h("div.label", "Score"), h("div.headline", h("strong.quiet", "not graded")), h("p.quiet", "Replies are only collected."));

const tile = (label, value, note, { href, tone } = {}) =>
  h(href ? "a.tile" : "div.tile", { href, class: tone }, h("span.label", label), h("strong", value), h("span.quiet", note));

function passes(summary) {
  const k = summary.group_size;
  return [
    tile("pass@1", figure(summary["pass@k"][1]), "one try"),
    k > 1 && tile(`pass@${k}`, figure(summary["pass@k"][k]), `any of ${k}`),
    k > 1 && tile(`pass^${k}`, figure(summary["pass^k"][k]), `all of ${k}`),
    k > 2 && summary["maj@k"] && tile(`maj@${k}`, figure(summary["maj@k"][k]), `vote of ${k}`),
  ];
}

function rates({ scored, errors, truncated, unparsed, diverged }, episodes) {
  const share = (label, show, part, all, tone) =>
    tile(label, rate(part, all), `${whole(part)} of ${whole(all)}`, part ? { href: episodes({ show }), tone } : {});
  return [
    share("Errors", "error", errors, scored + errors, "bad"),
    share("Truncated", "truncated", truncated, scored, "warn"),
    share("Unparsed", "unparsed", unparsed, scored, "warn"),
    diverged > 0 && share("Diverged", "diverged", diverged, scored, "warn"),
  ];
}

function spending({ usage, timing, reward, metrics }) {
  const atLeast = usage.calls_without_usage && usage.completion_tokens != null ? "at least " : "";
  return facts([
    reward.stderr != null && ["stderr", figure(reward.stderr)],
    ["calls", whole(usage.calls) + (usage.failed_calls ? ` (and ${whole(usage.failed_calls)} failed)` : "")],
    ["tokens", `${atLeast}${compact(usage.prompt_tokens)} in, ${compact(usage.completion_tokens)} out`],
    usage.cost != null && ["cost", brief(usage.cost)],
    usage.estimated_cost != null && ["estimated cost", `$${brief(usage.estimated_cost)}`],
    timing.latency && ["latency", `p50 ${duration(timing.latency.p50)}, p99 ${duration(timing.latency.p99)}`],
    ["time", duration(timing.seconds)],
    usage.timed_out_calls > 0 && ["timed out and drawn again", whole(usage.timed_out_calls)],
    usage.abandoned_calls > 0 && ["calls unanswered when time ran out", whole(usage.abandoned_calls)],
    usage.lowered_caps > 0 && ["token cap lowered", whole(usage.lowered_caps)],
    ...Object.entries(metrics).map(([name, mean]) => [name, brief(mean)]),
  ]);
}

function breakdowns(summary, graded) {
  const [seats, ks] = ["seats", "pass@k"].map((key) => Object.entries(summary[key]));
  const numbers = (...values) => values.map((value) => h("td.number", value));
  const seatRow = ([name, { role, model, reward, usage }]) =>
    h(
      "tr",
      [name, role, model].map((text) => h("td", text)),
      numbers(figure(reward?.mean), interval(reward?.ci95), whole(usage.calls), compact(usage.completion_tokens)),
    );
  const measures = ["pass@k", "pass^k", "maj@k"].filter((name) => summary[name]);
  const kRow = ([k]) => h("tr", numbers(k, ...measures.map((name) => figure(summary[name][k]))));
  return [
    seats.length > 1 &&
      fold(
        "seats",
        `By seat (${seats.length})`,
        table(["Seat", "Role", "Model", "#Reward", "#95% interval", "#Calls", "#Output tokens"], seats.map(seatRow)),
      ),
    graded && ks.length > 2 && fold("ks", "By k", table(["k", ...measures].map((name) => `#${name}`), ks.map(kRow), "narrow")),
  ];
}
