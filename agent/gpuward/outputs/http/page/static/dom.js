// Describes elements, and changes the document only where it differs from a description.
// So a refresh keeps the selection, the focus and the scroll position.
// Pods, processes, logs and operators choose much of the text, so it only ever goes into text nodes.

const HTML = "http://www.w3.org/1999/xhtml", SVG = "http://www.w3.org/2000/svg";

// As in a terminal: a control character, or one that turns the direction of text, shows as its code.
export const printable = (text) => text.replace(/[\p{Cc}\p{Bidi_Control}]/gu,
  (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);

// Children may be nested in arrays, and those that are empty or false are left out.
// A `key` tells an element from its siblings, so that it stays when one is added before it.
const describer = (namespace) => (tag, { key, ...attributes }, ...children) =>
  ({ namespace, tag, key, attributes, children });
export const html = describer(HTML), svg = describer(SVG);

export const show = (id, ...children) => updateChildren(document.getElementById(id), children);

const identities = new WeakMap();

// By what each child is known from one refresh to the next: its tag, its key, and its place among its like.
function byIdentity(children) {
  const found = new Map(), counts = new Map();
  for (const child of children.flat(Infinity).filter(Boolean)) {
    const kind = `${child.tag ?? "#text"} ${child.key ?? ""}`, count = (counts.get(kind) ?? 0) + 1;
    counts.set(kind, count);
    found.set(`${kind} ${count}`, child);
  }
  return found;
}

function updateChildren(parent, children) {
  const wanted = byIdentity(children), kept = new Map();
  for (const node of [...parent.childNodes]) {
    if (wanted.has(identities.get(node))) kept.set(identities.get(node), node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = kept.get(identity) ?? (child.tag ? document.createElementNS(child.namespace, child.tag) : new Text());
    identities.set(node, identity);
    update(node, child);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(node, description) {
  if (!description.tag) {
    const text = printable(description);
    if (node.data !== text) node.data = text;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!(name in description.attributes)) node.removeAttribute(name);
  }
  for (const [name, value] of Object.entries(description.attributes)) {
    if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
  }
  updateChildren(node, description.children);
}
