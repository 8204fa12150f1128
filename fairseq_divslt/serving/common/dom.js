// Small helpers for the document. Users' and models' text only ever goes into text nodes.

export const byId = (id) => document.getElementById(id);

/** Make an element with the given properties and children. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Set a node's text, unless it has that text: a screen reader would announce it again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Put `values` in place of the {names} in `text`. */
export function fill(text, values) {
  return text.replace(/\{(\w+)\}/g, (_, name) => values[name]);
}
