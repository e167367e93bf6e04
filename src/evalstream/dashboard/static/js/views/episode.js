// One episode. It is the same page while live and once landed, so nothing moves when the outcome comes.

import { h } from "../dom.js";
import { brief, duration, plural, timeOfDay, whole } from "../format.js";
import { changed, runLink } from "../links.js";
import { badge, chip, empty, facts, fold, notice, select, stateName } from "../parts.js";
import { runHeading } from "./run.js";
import { conversationOf, text, transcript } from "./transcript.js";

const OWED = {
  queued: "This episode has not started.",
  unfinished: "This episode has no result that counts. A resume replays its recorded turns and goes on from there.",
};

export const episode = {
  title: "Episode",
  ask: ({ run, source, step, task, rollout }) => ["episode", { run, source, step, task, rollout }],
  follows: ({ state }) => state === "live",
  render(data, { source, step, task, rollout = 0, trace }) {
    const { run, state, calls, seats } = data;
    const outcome = ["passed", "failed", "error"].includes(state) ? data.outcome : null;
    const shown = calls.filter((call) => !trace || conversationOf(call) === trace);
    const pending = calls.some((call) => !call.reply);
    return [
      runHeading(run.id, run, "episodes", { up: runLink(run.id, "episodes", { source, step }), warn: false }),
      h(
        "div.episode",
        { "data-key": JSON.stringify([source, step, task, rollout]) },
        h(
          "div.transcript",
          data.damaged && notice("bad", "Part of this episode's record is damaged, and is missing here."),
          transcript(shown, seats, state === "live"),
          state === "live" && !pending && h("p.working", `In progress: ${data.phase}`),
          !calls.length && state !== "live" && empty("No model call is on record"),
          outcome?.error && failure(outcome.error),
          data.failed_calls > 0 && retries(data),
        ),
        h(
          "aside.card",
          { "aria-label": "Outcome" },
          h("div.label", source, step != null && ` at step ${step}`),
          h("h2.task", task),
          h("div.verdict", badge(state), outcome?.reward != null && h("span.label", "reward ", h("strong", brief(outcome.reward)))),
          OWED[state] && notice("warn", OWED[state]),
          outcome ? result(outcome) : facts([["turns", whole(calls.filter((call) => call.reply).length)]]),
          data.tags.length > 0 && h("div.tags", data.tags.map((tag) => chip(tag))),
          outcome?.info && fold("info", "Info", text(outcome.info, "code")),
          conversations(calls, trace),
          siblings(data, Number(rollout)),
        ),
      ),
    ];
  },
};

function result({ status, stop, answer, unparsed, diverged, turns, usage, timing, metrics, seats }) {
  return facts([
    status === "scored" && ["stop", stop === "done" ? stop : chip(stop, "warn")],
    answer != null && ["answer", h("code", answer)],
    unparsed && ["answer", chip("unparsed", "warn")],
    diverged && ["replay", chip("diverged", "warn")],
    ["turns", whole(turns)],
    ["tokens", `${whole(usage.prompt_tokens)} in, ${whole(usage.completion_tokens)} out`],
    usage.cost != null && ["cost", brief(usage.cost)],
    usage.estimated_cost != null && ["estimated cost", `$${brief(usage.estimated_cost)}`],
    ["time", duration(timing.seconds)],
    ...Object.entries(seats).map(([name, reward]) => [`reward of ${name}`, brief(reward)]),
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

function siblings({ rollouts, previous, next }, current) {
  const rolloutLink = ({ rollout, state }) => {
    const about = `Rollout ${rollout}: ${stateName(state)}`;
    const attributes = { href: changed({ rollout, trace: null }), class: state, title: about, "aria-label": about };
    return h("a.rollout", { ...attributes, "aria-current": rollout === current && "page" }, rollout);
  };
  const taskLink = (task, rel, label) =>
    h("a.button", task == null ? { "aria-disabled": "true" } : { href: changed({ task, trace: null }), rel }, label);
  return [
    rollouts.length > 1 && h("nav.rollouts", { "aria-label": "Rollouts" }, h("span.label", "Rollouts"), rollouts.map(rolloutLink)),
    h("nav.neighbours", { "aria-label": "Tasks" }, taskLink(previous, "prev", "Previous task"), taskLink(next, "next", "Next task")),
  ];
}
