// One episode. It is the same page while live and once landed, so nothing moves when the outcome comes.

import { h } from "../dom.js";
import { brief, duration, plural, rewardText, timeOfDay, whole } from "../format.js";
import { changed, runLink } from "../links.js";
import { badge, chip, empty, facts, fold, notice, select, stateName } from "../parts.js";
import { fieldList, text } from "../text.js";
import { runHeading } from "./run.js";
import { conversationOf, transcript } from "./transcript.js";

const OWED = {
  queued: "This episode has not started.",
  unfinished: "This episode has no result that counts. A resume replays its recorded turns and goes on from there.",
};

export const episode = {
  title: "Episode",
  ask: (params) => ["episode", { ...params, trace: null, turn: null }],
  follows: ({ state }) => state === "live",
  render(data, { source, step, task, rollout = 0, trace, turn, list, markdown }) {
    const { run, state, calls, seats, listed } = data;
    const filters = listed ? { ...Object.fromEntries(new URLSearchParams(list)), page: listed.page > 1 ? listed.page : null } : { source, step };
    const outcome = ["passed", "failed", "ungraded", "error"].includes(state) ? data.outcome : null;
    const shown = calls.filter((call) => !trace || conversationOf(call) === trace);
    const pending = calls.some((call) => !call.reply);
    return [
      runHeading(run.id, run, "episodes", { up: runLink(run.id, "episodes", filters), warn: false }),
      h(
        "div.episode",
        { "data-key": JSON.stringify([source, step, task, rollout]) },
        h(
          "div.transcript",
          data.damaged && notice("bad", "Part of this episode's record is damaged, and is missing here."),
          transcript(shown, seats, state === "live", turn),
          state === "live" && !pending && h("p.working", `In progress: ${data.phase}`),
          !calls.length && state !== "live" && empty("No model call is on record"),
          outcome?.error && failure(outcome.error),
          data.failed_calls > 0 && retries(data),
          outcome?.info && h("section.record", fold("info", "Info", fieldList(outcome.info), true)),
          data.data && h("section.record", fold("data", "The task's contents", fieldList(data.data), state !== "live")),
        ),
        h(
          "aside.card",
          { "aria-label": "Outcome" },
          neighbours(data),
          h("div.label", source, step != null && ` at step ${step}`),
          h("h2.task", task),
          h("div.verdict", badge(state), outcome?.reward != null && h("span.label", "reward ", h("strong", rewardText(outcome.reward)))),
          OWED[state] && notice("warn", OWED[state]),
          data.redrawn && notice("warn", "This is a second draw, made by --redo error."),
          outcome && grading(outcome),
          outcome ? result(outcome) : facts([["turns", whole(calls.filter((call) => call.reply).length)]]),
          data.tags.length > 0 && h("div.tags", data.tags.map((tag) => chip(tag))),
          conversations(calls, trace),
          siblings(data, Number(rollout)),
          h(
            "a.button",
            { href: changed({ markdown: markdown ? null : 1 }), rel: "alternate", "data-stay": true },
            markdown ? "Show raw text" : "Render Markdown",
          ),
        ),
      ),
    ];
  },
};

function grading({ answer, unparsed, gold, reason }) {
  const lines = [
    (answer != null || unparsed) && ["Read", answer != null && h("code", answer), unparsed && chip("unparsed", "warn")],
    gold != null && ["Gold", h("code", gold)],
    reason != null && ["Reason", reason],
  ].filter(Boolean);
  return lines.length > 0 && h("dl.grading", lines.map(([name, ...value]) => h("div", h("dt.label", name), h("dd", value))));
}

function result({ status, stop, diverged, turns, usage, timing, metrics, seats }) {
  return facts([
    status === "scored" && ["stop", stop === "done" ? stop : chip(stop, "warn")],
    diverged && ["replay", chip("diverged", "warn")],
    ["turns", whole(turns)],
    ["tokens", `${whole(usage.prompt_tokens)} in, ${whole(usage.completion_tokens)} out`],
    usage.cost != null && ["cost", brief(usage.cost)],
    usage.estimated_cost != null && ["estimated cost", `$${brief(usage.estimated_cost)}`],
    ["time", duration(timing.seconds)],
    ...Object.entries(seats).map(([name, reward]) => [`reward of ${name}`, rewardText(reward)]),
    ...Object.entries(metrics).map(([name, value]) => [name, brief(value)]),
  ]);
}

const failure = ({ type, message, seat, traceback }) =>
  h(
    "section.failure",
    h("h3", type, seat && h("span.quiet", ` in seat ${seat}`)),
    text(message),
    traceback && fold("traceback", "Traceback", text(traceback, "code")),
  );

function retries({ failures, failed_calls }) {
  const lines = failures.map(({ at, seat, cause, message }) => `${timeOfDay(at)}  ${seat}  ${cause}: ${message}`);
  const title = `${plural(failed_calls, "call")} brought no reply`;
  return h("section.retries", fold("retries", title, text(lines.join("\n"), "code")));
}

function conversations(calls, chosen) {
  const names = [...new Set(calls.map(conversationOf))];
  const options = [["", "all, in order"], ...names.map((name) => [name, name])];
  return names.length > 1 && select("Conversation", "trace", options, chosen);
}

function siblings({ rollouts }, current) {
  const rolloutLink = ({ rollout, state }) => {
    const about = `Rollout ${rollout}: ${stateName(state)}`;
    const attributes = { href: changed({ rollout, trace: null, turn: null }), class: state, title: about, "aria-label": about };
    return h("a.rollout", { ...attributes, "aria-current": rollout === current && "page" }, rollout);
  };
  return rollouts.length > 1 && h("nav.rollouts", { "aria-label": "Rollouts" }, h("span.label", "Rollouts"), rollouts.map(rolloutLink));
}

/** Steps through the table that the episode was opened from, or else through its source's tasks. */
function neighbours({ listed, previous, next }) {
  const [before, after] = listed ? [listed.previous, listed.next] : [previous, next].map((task) => task != null && { task });
  const button = (to, rel, label) =>
    h("a.button", to ? { href: changed({ ...to, trace: null, turn: null }), rel } : { "aria-disabled": "true" }, label);
  const place = listed?.position != null && `${whole(listed.position + 1)} of ${whole(listed.total)}`;
  return h("nav.neighbours", { "aria-label": "Episodes" }, button(before, "prev", "Previous"), h("span.count", place), button(after, "next", "Next"));
}
