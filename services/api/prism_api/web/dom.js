// Builds elements. A string child always becomes a text node, so chain text is never markup.

const present = (value) => value != null && value !== false;

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(present));
  return node;
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const node = create(tag);
  if (classes.length) node.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (present(value)) node.setAttribute(name, value);
  }
  return fill(node, rest);
}

/** `el("a.mono", { href }, "text", child)`; the attributes may be left out. */
export const el = (selector, ...rest) =>
  build((tag) => document.createElement(tag), selector, rest);

export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);

/** Like `fill`, but leaves equal content alone, so that focus and selection survive a poll. */
export function refill(node, ...children) {
  const next = fill(node.cloneNode(), children);
  if (!next.isEqualNode(node)) fill(node, [...next.childNodes]);
}
