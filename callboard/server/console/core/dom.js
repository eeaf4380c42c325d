// Building and updating elements. A string only ever becomes a text node or an attribute's value.
const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onchange"];

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const toNode = (child) => (child instanceof Node ? child : new Text(child));

function build(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag || "div");
  const { style, key, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.classList.add(...classes);
  element.key = key;
  // The content security policy refuses a `style` attribute, but not this.
  for (const [name, value] of Object.entries(style ?? {})) element.style.setProperty(name, value);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}

/** `h("a.button", { href }, "Text")`. The attributes are optional, and false children are left out. */
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);
export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS(SVG, tag), selector, rest);

/**
 * Makes the children of `parent` look like these, and keeps focus, selection and scroll positions.
 * An element with a `key` is only ever reused for the same key.
 */
export function render(parent, ...children) {
  const old = [...parent.childNodes];
  const keyed = new Map(old.filter((node) => node.key).map((node) => [node.key, node]));
  const plain = old.filter((node) => !node.key).reverse();
  const wanted = present(children)
    .map(toNode)
    .map((fresh) => {
      const node = fresh.key ? keyed.get(fresh.key) : plain.pop();
      return node?.nodeName === fresh.nodeName ? update(node, fresh) : fresh;
    });
  arrange(parent, wanted);
}

/** Makes exactly these nodes the children of `parent`, and leaves alone those that are in place. */
export function arrange(parent, nodes) {
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(node, fresh) {
  if (node instanceof Text) {
    if (!fresh.data.startsWith(node.data)) node.data = fresh.data;
    else if (fresh.length > node.length) node.appendData(fresh.data.slice(node.length));
    return node;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) === value) continue;
    if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  for (const name of HANDLERS) node[name] = fresh[name];
  const chosen = fresh.selectedIndex;
  render(node, [...fresh.childNodes]);
  if (node.selectedIndex !== chosen) node.selectedIndex = chosen;
  return node;
}
