// Building and updating the page. A string only ever becomes a text node or an attribute's value.

// These are set as properties, and all other names as attributes.
const properties = ["onclick", "onsubmit", "spec"];

// A child that is left out keeps its place, so that its siblings are not replaced when it comes and goes.
const nodes = (children) =>
  children.flat(Infinity).map((child) => (child instanceof Node ? child : new Text(child === false ? "" : (child ?? ""))));

/** h("a.button", {href}, "text") makes an element. The attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (properties.includes(name)) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...nodes(rest));
  return element;
}

/** patch changes only what differs, so that focus, selected text and typed input outlive a refresh. */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element) update(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, node) {
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of properties) {
    if (old[name] !== node[name]) old[name] = node[name];
  }
  if (!node.spec) patch(old, [...node.childNodes]); // a chart draws its own content
}

/** submitted wraps a handler that gets a form's fields. */
export const submitted = (handle) => (event) => {
  event.preventDefault();
  handle(Object.fromEntries(new FormData(event.currentTarget)));
};
