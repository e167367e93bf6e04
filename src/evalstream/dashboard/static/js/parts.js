// Small pieces that several views share.

import { h, s } from "./dom.js";
import { whole } from "./format.js";

const STATE_NAMES = { failed: "not passed", ungraded: "not graded" };

export const stateName = (state) => STATE_NAMES[state] ?? state;
export const badge = (state, text = stateName(state)) => h("span.badge", { class: state }, text);
export const chip = (text, tone) => h("span.chip", { class: tone }, text);
export const notice = (tone, ...content) => h("p.notice", { class: tone }, content);
export const empty = (title, ...lines) => h("div.empty", h("h2", title), lines.map((line) => h("p", line)));

export const models = (list) =>
  list.map(({ name, demo }) => h("span.model", name, demo && chip("demo model", "warn")));

/** A bar of [class, amount] parts, out of `total`. */
export function meter(parts, total, label) {
  let start = 0;
  const pieces = parts.map(([name, amount]) => {
    const width = total ? (100 * amount) / total : 0;
    start += width;
    return s("rect", { class: name, x: `${start - width}%`, width: `${width}%`, height: "100%" });
  });
  return s("svg.meter", { role: "img", "aria-label": label }, pieces);
}

/** Sets the URL's parameter `name`. The options are [value, text]. */
export function select(label, name, options, chosen, clears = null) {
  const value = String(chosen ?? "");
  const all = options.some(([option]) => String(option) === value) ? options : [...options, [value, value]];
  const items = all.map(([option, text]) => h("option", { value: option, selected: String(option) === value }, text));
  return h("label.field", { "data-key": name }, h("span", label), h("select", { name, "data-clears": clears }, items));
}

/** Sets the URL's parameter `name` while the reader types. */
export const searchBox = (label, value, name = "q") =>
  h("input.search", { type: "search", name, value: value ?? "", placeholder: label, "aria-label": label, spellcheck: "false" });

/** `linkTo` gives the address of a page. With `keys`, the buttons answer to [ and ]. */
export function pager({ page, pages, size, total }, linkTo, { keys = true } = {}) {
  if (pages === 1) return null;
  const turn = (to, rel, label) => {
    const target = keys ? { href: linkTo(to), rel } : { href: linkTo(to), "data-stay": true };
    return h("a.button", to >= 1 && to <= pages ? target : { "aria-disabled": "true" }, label);
  };
  const range = `${whole((page - 1) * size + 1)}–${whole(Math.min(total, page * size))} of ${whole(total)}`;
  return h("nav.pager", { "aria-label": "Pages" }, turn(page - 1, "prev", "Previous"), range, turn(page + 1, "next", "Next"));
}

/** A heading that starts with # belongs to a column of figures. */
export function table(headings, rows, kind) {
  const cell = (heading) => {
    if (heading instanceof Node) return heading;
    return h("th", { scope: "col", class: heading.startsWith("#") && "number" }, heading.replace(/^#/, ""));
  };
  const body = h("table", { class: kind }, h("thead", h("tr", headings.filter(Boolean).map(cell))), h("tbody", rows));
  return h("div.scroller", body);
}

export const facts = (pairs) =>
  h("dl.facts", pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

export const fold = (key, summary, content, open = false) =>
  h("details.fold", { "data-key": key, open }, h("summary", summary), content);
