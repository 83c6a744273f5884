// A list of any length that draws only the rows in sight. It is one stop for Tab, and the arrow keys move within it.

import { h, redraw } from "../lib/dom.js";

const ROW = 36;
const LINE = 20;
const NARROW = 720;
const SPARE = 12;
const places = new Map();

/**
 * `row(item, near)` gives `{ href, cells, current }`, where `near` is the items that are drawn with it. `columns` is a
 * grid template, and `head` the cells above the rows. A narrow list has the template `narrow` instead, and hides cells
 * of the class `wide`. `areas` then gives each row several lines, in which the cells are called a, b, c and so on.
 */
export function list({ name, label, items, columns, narrow, areas, head, row, empty }) {
  if (!places.has(name)) places.set(name, { top: 0, active: 0, narrow: innerWidth < NARROW });
  const place = places.get(name);
  const tight = Boolean(narrow) && place.narrow;
  const lines = tight && areas;
  const height = lines ? ROW + LINE * (lines.length - 1) : ROW;
  if (place.height && place.height !== height) {
    // The rows change their height as a panel opens or closes, and the one that was chosen stays where it is.
    const offset = place.active * place.height - place.top;
    const anchor = offset >= 0 && offset < innerHeight ? place.active : place.top / place.height;
    Object.assign(place, { top: Math.max(0, place.top + anchor * (height - place.height)), resized: true });
  }
  place.height = height;
  const sight = Math.ceil(innerHeight / height);
  const first = Math.max(0, Math.min(Math.floor(place.top / height), items.length - sight) - SPARE);
  const shown = items.slice(first, first + sight + 2 * SPARE).map((_, index) => first + index);
  const active = Math.min(place.active, items.length - 1);
  if (active >= 0 && !shown.includes(active)) shown[active < first ? "unshift" : "push"](active);

  function onkeydown(event) {
    const page = Math.floor(event.currentTarget.clientHeight / height) - 2;
    const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page, End: 1e9, Home: -1e9 };
    if (!Object.hasOwn(step, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    Object.assign(place, { active: Math.max(0, Math.min(active + step[event.key], items.length - 1)), moved: true });
    redraw();
  }

  function after(element, fresh) {
    if (fresh || place.resized) element.scrollTop = place.top;
    place.resized = false;
    if (narrow && place.narrow !== element.offsetWidth < NARROW) (place.narrow = !place.narrow), redraw();
    if (!place.moved) return;
    place.moved = false;
    const target = element.querySelector(".row[tabindex='0']");
    target?.focus({ preventScroll: true });
    target?.scrollIntoView({ block: "nearest" });
  }

  const near = shown.map((index) => items[index]);
  const draw = (index) => {
    const { href, cells, current } = row(items[index], near);
    const props = { key: index, href, tabindex: index === active ? 0 : -1, "aria-current": current && "true" };
    const onfocus = () => ((place.active = index), redraw());
    return h(href ? "a.row" : "div.row", { ...props, onfocus, style: { top: `${index * height}px` } }, cells);
  };
  const onscroll = (event) => ((place.top = event.target.scrollTop), redraw());
  const style = {
    "--columns": tight ? narrow : columns,
    "--areas": lines ? lines.map((line) => `"${line}"`).join(" ") : null,
    "--row": `${height}px`,
  };
  const look = [narrow && "fits", tight && "tight", lines && "lines"].filter(Boolean).join(" ");
  return h(
    ".list",
    { key: name, class: look, role: "group", "aria-label": label, style, onscroll, onkeydown, after },
    head &&
      h(
        ".head",
        head.map((cell) => (cell.tag ? cell : h("span", cell))),
      ),
    h(".rows", { style: { height: `${items.length * height}px` } }, shown.map(draw)),
    !items.length && h("p.empty", empty ?? "Nothing matches."),
  );
}
