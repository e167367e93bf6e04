// A run's saved configs, and its logs.

import { h } from "../dom.js";
import { whole } from "../format.js";
import { changed } from "../links.js";
import { empty } from "../parts.js";
import { runHeading } from "./run.js";

const LEVEL = /^\S+ \S+ (WARNING|ERROR|CRITICAL) /;
const TABLE = /^\[.*\]$/;

const filesView = (view, kind, title, toneOf) => ({
  title,
  ask: ({ run, file, end }) => ["files", { run, kind, file, end }],
  follows: ({ run }, { end }) => kind === "logs" && run?.status === "running" && !end,
  render({ run, files, file, text, start, end, size, changes }, params) {
    const heading = runHeading(params.run, run, view, { warn: false });
    if (!file) return [heading, empty(`This run has no ${kind}`)];
    const move = (to, rel, label) => h("a", { href: changed({ file, end: to }), rel }, label);
    return [
      heading,
      h(
        "div.files",
        h("nav", { "aria-label": "Files" }, listing(files, file)),
        h(
          "section.card",
          h(
            "header",
            h("h2", file),
            (start > 0 || end < size) && h("span.quiet", `bytes ${whole(start)}–${whole(end)} of ${whole(size)}`),
            start > 0 && move(start, "prev", "Earlier"),
            end < size && move(null, "next", "Latest"),
          ),
          changes && differences(changes),
          text ? h("pre.file", lines(text, toneOf)) : empty("This file is empty"),
        ),
      ),
    ];
  },
});

export const config = filesView("config", "configs", "Config", (line) => TABLE.test(line) && "section");
export const logs = filesView("logs", "logs", "Logs", (line) => LEVEL.exec(line)?.[1].toLowerCase());

const lines = (text, toneOf) =>
  text.split(/(?<=\n)/).map((line) => (toneOf(line.trimEnd()) ? h("span", { class: toneOf(line.trimEnd()) }, line) : line));

const SIGNS = { "+": "added", "-": "removed", "@": "quiet" };

function differences({ since, lines }) {
  const attempt = since.replace("_", " ");
  const line = (text) => h("div", { class: SIGNS[text[0]] }, text.startsWith("@@") ? "…" : text);
  return h(
    "div.changes",
    h("h3", lines.length ? `Changes since ${attempt}` : `The same as in ${attempt}`),
    lines.length > 0 && h("pre", lines.map(line)),
  );
}

function listing(files, current) {
  const groupOf = (name) => (name?.includes("/") ? name.split("/")[0] : "");
  return files.map((name, index) => [
    groupOf(name) !== groupOf(files[index - 1]) && h("div.label", groupOf(name).replace("_", " ")),
    h(
      "a.row",
      { href: changed({ file: name, end: null }), "aria-current": name === current && "page" },
      name.slice(name.indexOf("/") + 1),
    ),
  ]);
}
