// Pages are functions that return descriptions of nodes. Drawing changes only what differs, so focus, selection and
// typed text outlast a live update. Text reaches the page as text nodes and attribute values, and never as markup.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();
let page = null;
let due = false;

/** `selector` is a tag and its classes, as in "a.node". `key` tells siblings apart, and `after` gets the element. */
export function h(selector, ...rest) {
  const given = rest[0]?.constructor === Object && !rest[0].tag ? rest.shift() : {};
  const [tag, ...classes] = selector.split(".");
  const { key, after, ...props } = given;
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag: tag || "div", key, after, props, children: flat(rest) };
}

/** `around` is called before each drawing, and the function that it returns is called after. */
export function mount(root, view, around) {
  page = { root, view, around };
  draw();
}

export function redraw() {
  if (!due) queueMicrotask(draw);
  due = true;
}

function draw() {
  due = false;
  const hooks = [];
  const done = page.around();
  patchChildren(page.root, flat([page.view()]), hooks);
  for (const hook of hooks) hook();
  done();
}

function flat(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child.tag ? child : { tag: "#text", text: String(child) }));
}

function patchChildren(parent, children, hooks) {
  const name = (node) => `${node.tag} ${node.key ?? node.props?.class?.split(" ")[0] ?? ""}`;
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    const key = name(drawn.get(node) ?? { tag: "" });
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(node);
  }
  const nodes = children.map((child) => spare.get(name(child))?.pop() ?? create(child, parent));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    patch(node, children[index], hooks);
  });
}

function create({ tag }, parent) {
  if (tag === "#text") return document.createTextNode("");
  return tag === "svg" || parent.namespaceURI === SVG
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag);
}

function patch(node, wanted, hooks) {
  const before = drawn.get(node);
  drawn.set(node, wanted);
  if (wanted.tag === "#text") {
    if (before?.text !== wanted.text) node.textContent = wanted.text;
    return;
  }
  const old = before?.props ?? {};
  patchChildren(node, wanted.children, hooks);
  for (const name of Object.keys({ ...old, ...wanted.props })) {
    if (old[name] !== wanted.props[name]) set(node, name, wanted.props[name], old[name]);
  }
  if (wanted.after) hooks.push(() => wanted.after(node, !before));
}

function set(node, name, value, old) {
  if (name === "style") {
    for (const key of Object.keys({ ...old, ...value })) node.style.setProperty(key, value?.[key] ?? "");
  } else if (name.startsWith("on") || name === "value" || name === "checked") {
    if (node[name] !== value) node[name] = value ?? null;
  } else if (value == null || value === false) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true ? "" : value);
  }
}
