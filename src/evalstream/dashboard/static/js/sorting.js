// Sortable columns. An order is a column's name, with "-" before it for descending, and is kept in the URL.

import { h } from "./dom.js";
import { changed } from "./links.js";

/**
 * A heading that sorts by its column, and reverses the order if that is the order already.
 * @param {string} order
 * @param {string} name
 * @param {string} label
 * @param {{numeric?: boolean, parameter?: string, kind?: string}} options
 */
export function sortHeading(order, name, label, { numeric = false, parameter = "sort", kind = "" } = {}) {
  const direction = { [name]: "ascending", [`-${name}`]: "descending" }[order];
  const next = direction === "descending" || (!direction && !numeric) ? name : `-${name}`;
  const anchor = h("a", { href: changed({ [parameter]: next }), "data-stay": true }, label);
  return h("th", { scope: "col", class: `${numeric ? "number" : ""} ${kind}`.trim(), "aria-sort": direction }, anchor);
}

const collator = new Intl.Collator("en", { numeric: true }); // so that step-200 comes before step-1000

/**
 * Items without a value come last, in either direction.
 * @template T
 * @param {T[]} items
 * @param {string} order
 * @param {(item: T, column: string) => string | number | null | undefined} read
 */
export function sorted(items, order, read) {
  const [sign, column] = order.startsWith("-") ? [-1, order.slice(1)] : [1, order];
  return items.toSorted((first, second) => {
    const [a, b] = [read(first, column), read(second, column)];
    if (a == null || b == null) return Number(a == null) - Number(b == null);
    return sign * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(`${a}`, `${b}`));
  });
}
