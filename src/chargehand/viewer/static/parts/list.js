// A list of any length that draws only the rows in sight. It is one stop for Tab, and the arrow keys move within it.

import { h, redraw } from "../lib/dom.js";

const ROW = 36;
const SPARE = 12;
const places = new Map();

/** `row(item)` gives `{ href, cells, current }`. `columns` is a grid template, and `head` the cells above the rows. */
export function list({ name, label, items, columns, head, row, empty }) {
  if (!places.has(name)) places.set(name, { top: 0, active: 0 });
  const place = places.get(name);
  const sight = Math.ceil(innerHeight / ROW);
  const first = Math.max(0, Math.min(Math.floor(place.top / ROW), items.length - sight) - SPARE);
  const shown = items.slice(first, first + sight + 2 * SPARE).map((_, index) => first + index);
  const active = Math.min(place.active, items.length - 1);
  if (active >= 0 && !shown.includes(active)) shown[active < first ? "unshift" : "push"](active);

  function onkeydown(event) {
    const page = Math.floor(event.currentTarget.clientHeight / ROW) - 2;
    const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page, End: 1e9, Home: -1e9 };
    if (!Object.hasOwn(step, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    Object.assign(place, { active: Math.max(0, Math.min(active + step[event.key], items.length - 1)), moved: true });
    redraw();
  }

  function after(element, fresh) {
    if (fresh) element.scrollTop = place.top;
    if (!place.moved) return;
    place.moved = false;
    const target = element.querySelector(".row[tabindex='0']");
    target?.focus({ preventScroll: true });
    target?.scrollIntoView({ block: "nearest" });
  }

  const draw = (index) => {
    const { href, cells, current } = row(items[index]);
    const props = { key: index, href, tabindex: index === active ? 0 : -1, "aria-current": current && "true" };
    const onfocus = () => ((place.active = index), redraw());
    return h(href ? "a.row" : "div.row", { ...props, onfocus, style: { top: `${index * ROW}px` } }, cells);
  };
  const onscroll = (event) => ((place.top = event.target.scrollTop), redraw());
  return h(
    ".list",
    { key: name, role: "group", "aria-label": label, style: { "--columns": columns }, onscroll, onkeydown, after },
    head &&
      h(
        ".head",
        head.map((cell) => (cell.tag ? cell : h("span", cell))),
      ),
    h(".rows", { style: { height: `${items.length * ROW}px` } }, shown.map(draw)),
    !items.length && h("p.empty", empty ?? "Nothing matches."),
  );
}
