// An online run by step: each source's score with its interval, over the trainer's loss.

import { extent, frame, ticks } from "../charts/frame.js";
import { h, s } from "../dom.js";
import { brief, figure, interval, plural, whole } from "../format.js";
import { changed, link, runLink } from "../links.js";
import { badge, chip, fold, table } from "../parts.js";

const COLOURS = 6;
const LABEL_SHARE = 0.08; // of a chart's width, which the label of a gap needs

export function curves({ run, epochs, loss, nonfinite_losses: nonfinite, step }) {
  if (!epochs.length && !loss.length && !nonfinite.total) return null;
  const across = extent([...epochs.map((epoch) => epoch.step), ...loss.map(([at]) => at), ...nonfinite.steps], 0.02);
  const labels = ticks(...across, 10, 1).map((at) => [at, whole(at + 0)]);
  const lacking = epochs.filter((epoch) => epoch.status !== "complete").length;
  return h(
    "section.card.curves",
    h("header", h("h2", "By step")),
    scores(run, epochs, step, across, labels),
    gapList(epochs),
    loss.length + nonfinite.total > 0 && losses(loss, nonfinite, across, labels),
    epochs.length > 0 &&
      h(
        "div.details",
        fold(
          "epochs",
          `Checkpoints (${epochs.length}${lacking ? `, ${lacking} not complete` : ""})`,
          table(["#Step", "Status", ...run.sources.map(sourceHeading), " "], epochs.map(epochRow(run, epochs))),
        ),
      ),
  );
}

const sourceHeading = (name) => h("th", { scope: "col" }, name);
const hasScores = (epoch) => epoch.sources.some((source) => source.scored);
const resultOf = (epoch, name) => epoch.sources.find((source) => source.name === name);

function scores(run, epochs, current, across, labels) {
  const lines = run.sources.map((name) =>
    epochs.map((epoch) => ({ ...epoch, ...resultOf(epoch, name) })).filter((point) => point.reward?.mean != null),
  );
  const values = lines.flat().flatMap(({ reward }) => reward.ci95 ?? [reward.mean]);
  const chart = frame({ across, up: values.length ? extent(values, 0.06) : [0, 1], height: 210 });
  const colour = (index) => `series-${index % COLOURS}`;
  const caption = [
    "Score, with 95% interval",
    h(
      "span.legend",
      run.sources.map((name, index) => h("span.key", { class: colour(index) }, name)),
      lines.flat().some(isPartial) && h("span.key.hollow", "episodes owed"),
    ),
  ];
  const upright = (at) => ({ x1: chart.x(at), x2: chart.x(at), y1: 0, y2: 210 });
  const gaps = epochs.filter(isGap);
  let labelledAt = -Infinity;
  const labelled = gaps.filter(({ step }) => {
    if (step - labelledAt < LABEL_SHARE * (across[1] - across[0])) return false;
    labelledAt = step;
    return true;
  });
  const marks = [
    current != null && s("line.current", upright(current)),
    gaps.map(({ step, status, reason }) =>
      s(
        "g.gap",
        s("title", `Step ${step}: ${status}${reason ? `, ${reason}` : ""}`),
        s("line", upright(step)),
        labelled.some((gap) => gap.step === step) && s("text", { x: chart.x(step), y: -4, "text-anchor": "middle" }, status),
      ),
    ),
    lines.map((points, index) => s("g.band", { class: colour(index) }, band(chart, points))),
    lines.map((points, index) => s("g.series", { class: colour(index) }, points.map((point) => dot(chart, run, point)))),
  ];
  return chart.draw(caption, marks, labels);
}

const isGap = ({ status }) => !["complete", "running"].includes(status);

/** Names every gap, as the chart has room to label only some. */
function gapList(epochs) {
  const groups = [...Map.groupBy(epochs.filter(isGap), ({ status }) => status)];
  const line = ([status, gaps]) => h("span", h("b", status), ` at ${gaps.map(({ step }) => step).join(", ")}`);
  return groups.length > 0 && h("p.legend.gaps", groups.map(line));
}

const isPartial = ({ scored, planned }) => scored < planned;

/** A partial result may lack the hard episodes, so the line does not pass through it. */
function band(chart, points) {
  const complete = points.filter((point) => !isPartial(point));
  const edge = (side) => complete.filter(({ reward }) => reward.ci95).map(({ step, reward }) => [step, reward.ci95[side]]);
  return [
    chart.shape("polygon", [...edge(0), ...edge(1).reverse()]),
    chart.shape("polyline", complete.map(({ step, reward }) => [step, reward.mean])),
  ];
}

function dot(chart, run, point) {
  const { name, step, reward, scored, planned } = point;
  const about = `${name} at step ${step}: ${figure(reward.mean)} ${interval(reward.ci95)}, ${scored} of ${planned} scored`;
  const x = chart.x(step);
  return s(
    "a.dot",
    { href: runLink(run.id, "episodes", { source: name, step }), "aria-label": about, "data-key": step },
    s("title", about),
    reward.ci95 && s("line", { x1: x, x2: x, y1: chart.y(reward.ci95[0]), y2: chart.y(reward.ci95[1]) }),
    s("circle", { class: isPartial(point) && "hollow", cx: x, cy: chart.y(reward.mean), r: 4.5 }),
  );
}

function losses(loss, nonfinite, across, labels) {
  const chart = frame({ across, up: loss.length ? extent(loss.map(([, value]) => value), 0.08) : [0, 1], height: 110 });
  const [step, value] = loss.at(-1) ?? [];
  const last = loss.length > 0 && s("circle", { cx: chart.x(step), cy: chart.y(value), r: 3 });
  const mark = (at) => s("line.nonfinite", { x1: chart.x(at), x2: chart.x(at), y1: 0, y2: 110 }, s("title", `Step ${at}`));
  const caption = [
    "Training loss",
    h(
      "span.legend",
      nonfinite.total > 0 &&
        h("span.key.bad", `NaN or infinite at ${plural(nonfinite.total, "step")}, from step ${whole(nonfinite.steps[0])}`),
      loss.length > 0 && h("span", `${brief(value)} at step ${whole(step)}`),
    ),
  ];
  return chart.draw(caption, [nonfinite.steps.map(mark), s("g.loss", chart.shape("polyline", loss), last)], labels);
}

const epochRow = (run, epochs) => (epoch) => {
  const { step, status, reason, sources } = epoch;
  const base = epochs.find((first) => hasScores(first))?.step;
  const cell = (result) =>
    h(
      "td",
      result?.scored ? [figure(result.reward.mean), " ", h("span.quiet", interval(result.reward.ci95))] : "–",
      result && isPartial(result) && chip(`${whole(result.scored)} / ${whole(result.planned)} scored`, "warn"),
      result?.until && chip(`${whole(result.until.tasks)} of ${whole(result.until.of_tasks)} tasks`),
      result?.until?.test && chip(result.until.test.verdict),
    );
  const versus = link("/compare", { a: run.id, a_step: base, b: run.id, b_step: step });
  return h(
    "tr",
    { "data-key": step },
    h("td.number", sources.length ? h("a.row", { href: changed({ step }), "data-stay": true }, step) : step),
    h("td.prose", badge(status === "failed" ? "error" : status, status), " ", h("span.quiet", reason)),
    run.sources.map((name) => cell(resultOf(epoch, name))),
    h("td", hasScores(epoch) && step !== base && h("a", { href: versus }, `compare with ${base}`)),
  );
};
