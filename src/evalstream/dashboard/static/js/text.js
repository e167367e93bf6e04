// Text from models and data: as it was written, or as the Markdown that the server has parsed.

import { h } from "./dom.js";
import { whole } from "./format.js";
import { fold } from "./parts.js";

/** @typedef {string | {tag: string, children: Markup[], start?: number, language?: string}} Markup */

// A long text shows a little of its start and more of its end, which is where an answer is.
const HEAD = { characters: 600, lines: 8, blocks: 2 };
const TAIL = { characters: 1200, lines: 16, blocks: 6 };

/**
 * @param {string | {blocks: Markup[]}} content
 * @param {string | false} [kind]
 */
export function text(content, kind) {
  return typeof content === "string" ? raw(content, kind) : rendered(content.blocks);
}

/**
 * Named values, such as a task's contents. The value of a task that is one string has no name.
 * @param {[string, string][]} fields
 */
export const fieldList = (fields) =>
  h(
    "dl.fields",
    fields.map(([name, value]) => h("div", h("dt", name), h("dd", raw(value)))),
  );

/**
 * @param {string} content
 * @param {string | false} [kind]
 */
function raw(content, kind) {
  const block = (/** @type {string} */ part) => h("div.text", { class: kind, dir: "auto" }, part);
  const head = content.slice(0, HEAD.characters).split("\n").slice(0, HEAD.lines).join("\n");
  const tail = content.slice(-TAIL.characters).split("\n").slice(-TAIL.lines).join("\n");
  if (content.length < 2 * (head.length + tail.length)) return block(content);
  const cut = (/** @type {number} */ at) => at + Number(/[\udc00-\udfff]/.test(content[at])); // never within a character
  const [from, to] = [cut(head.length), cut(content.length - tail.length)];
  const middle = fold("middle", `${whole(to - from)} more characters`, block(content.slice(from, to)));
  return [block(content.slice(0, from)), middle, block(content.slice(to))];
}

/** @param {Markup[]} blocks */
function rendered(blocks) {
  const group = (/** @type {Markup[]} */ part) => h("div.markdown", { dir: "auto" }, part.map(element));
  if (blocks.length < 2 * (HEAD.blocks + TAIL.blocks)) return group(blocks);
  const middle = blocks.slice(HEAD.blocks, -TAIL.blocks);
  return [
    group(blocks.slice(0, HEAD.blocks)),
    fold("middle", `${whole(middle.length)} more paragraphs`, group(middle)),
    group(blocks.slice(-TAIL.blocks)),
  ];
}

/**
 * @param {Markup} node
 * @returns {string | Element}
 */
function element(node) {
  if (typeof node === "string") return node;
  return h(node.tag, { start: node.start, "data-language": node.language || null }, node.children.map(element));
}
