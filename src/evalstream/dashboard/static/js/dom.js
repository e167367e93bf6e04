// Building elements, and updating the page in place. Strings only ever become text nodes or attribute values.

// Characters that would vanish, or reorder the text around them.
const HIDDEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;

const spell = (character) => `‹U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}›`;

function fill(element, classes, parts) {
  const given = parts[0]?.constructor === Object ? parts.shift() : {};
  const names = [...classes, given.class].filter(Boolean).join(" ");
  for (const [name, value] of Object.entries({ ...given, class: names || null })) {
    if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of parts.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child != null && child !== false && child !== "") element.append(String(child).replace(HIDDEN, spell));
  }
  return element;
}

/** h("a.primary", {href}, ...children). The attributes may be left out. */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, parts);
}

/** The same, for SVG. */
export function s(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

/** Make `parent` hold what `fresh` describes. Nodes stay where they can, and with them focus, selection and scroll. */
export function update(parent, fresh) {
  const focused = document.activeElement;
  updateChildren(parent, fresh);
  if (focused?.isConnected && document.activeElement !== focused) focused.focus({ preventScroll: true });
}

const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;

function updateChildren(parent, fresh) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(kindOf(node))) spare.set(kindOf(node), []);
    spare.get(kindOf(node)).push(node);
  }
  const wanted = fresh.map((node) => {
    const old = spare.get(kindOf(node))?.shift();
    return old ? updateNode(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function updateNode(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  const value = fresh.value;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue; // the reader's to decide
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
  updateChildren(old, [...fresh.childNodes]);
  const beingTyped = old.nodeName === "INPUT" && old === document.activeElement;
  if (["INPUT", "SELECT"].includes(old.nodeName) && !beingTyped && old.value !== value) old.value = value;
  return old;
}
