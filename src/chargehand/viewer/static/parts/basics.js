// The small pieces that every page is made of.

import { h, redraw } from "../lib/dom.js";
import { number, visible } from "../lib/format.js";

const ICONS = {
  succeeded: "M4.5 8.3l2.4 2.4 4.6-5",
  failed: "M5.3 5.3l5.4 5.4M10.7 5.3l-5.4 5.4",
  partial: "M8 4.4v4.2M8 11.4v.1",
  waiting: "M6.2 5.2v5.6M9.8 5.2v5.6",
  running: "M8 3.8a4.2 4.2 0 1 1-4.2 4.2",
  pending: "",
  skipped: "M5 8h6",
  cancelled: "M5.3 10.7l5.4-5.4",
};
export const STATUSES = ["succeeded", "failed", "cancelled", "skipped", "waiting", "running", "pending"];
const SHORT_NAME = 12;
const KEPT_END = 12;
const MOST_COLUMNS = 5;
let copied = null;

/** A status has a shape as well as a colour. */
export function icon(status) {
  const props = { class: status, viewBox: "0 0 16 16", role: "img", "aria-label": status };
  return h("svg.icon", props, h("circle", { cx: 8, cy: 8, r: 7.2 }), h("path", { d: ICONS[status] }));
}

export function badge(status, text = status) {
  return h("span.badge", { class: status }, h("span", { "aria-hidden": "true" }, icon(status)), text);
}

/** A run that has been opened again is no longer declined, whatever its journal last said. */
export function runBadge({ status, declined }) {
  return badge(status, declined && ["partial", "failed"].includes(status) ? `${status} (declined)` : status);
}

export function meter(counts) {
  const some = STATUSES.filter((status) => counts[status]);
  const label = some.map((status) => `${number(counts[status])} ${status}`).join(", ");
  const part = (status) => h("i", { key: status, class: status, style: { "flex-grow": counts[status] } });
  return h("span.meter", { role: "img", "aria-label": label, title: label }, some.map(part));
}

/**
 * An id or a path on one line. Where it doesn't fit, the part that it shares with the most alike of `others` is cut
 * first, so that what differs stays in sight. With nothing alike, its end is kept.
 */
export function name(whole, others = []) {
  if (whole.length <= SHORT_NAME) return h("span.id", { title: whole }, h("span", visible(whole)));
  const shared = others.reduce((most, other) => (other === whole ? most : Math.max(most, sharedStart(whole, other))), 0);
  const from = shared > KEPT_END / 2 ? shared : whole.length - KEPT_END / 2;
  const word = whole.slice(Math.max(0, from - KEPT_END / 2), from).match(/[\p{L}\p{N}]*$/u)[0];
  const at = from - word.length - Number(/[\udc00-\udfff]/.test(whole[from - word.length]));
  const parts = [whole.slice(0, at), whole.slice(at)].map(visible);
  return h("span.id", { title: whole }, h("span.start", parts[0]), h("span", parts[1]));
}

/** A task's error or its title. The item of a fan-out, often a path, is cut as a name is. */
export function summaryOf(task, near) {
  if (!task.error && task.item) return name(task.title, near.map((each) => each.title ?? ""));
  const said = visible(task.error || task.title || "");
  return h("span", { title: said }, said);
}

function sharedStart(one, other) {
  let length = 0;
  while (length < one.length && one[length] === other[length]) length += 1;
  return length;
}

export const card = (title, ...body) => h("section.card", title && h("h2", title), body);

export const text = (value) => h("pre.text", visible(value));

export const message = (title, body) => h("main.message", { tabindex: -1 }, h("h1", title), h("p", ticked(body)));

/** What stands between backticks is a command or a name. */
export const ticked = (words) => words.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

/** Draws data once it is there, and otherwise says why it is not. */
export function loaded(data, draw) {
  if (!data) return h("p.loading", "Loading…");
  return data.error ? h("p.problem", { role: "alert" }, ticked(data.error)) : draw(data);
}

export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.filter((pair) => pair?.[1]).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** The first column names the row, and the others are figures. On a narrow screen, those of a wide table wrap. */
export function table(head, rows) {
  const row = ([name, ...cells]) =>
    h(
      "tr",
      h("th", { scope: "row" }, name),
      cells.map((cell, index) => h("td", { "data-label": head.length > MOST_COLUMNS && head[index + 1] }, cell)),
    );
  const top = h(
    "thead",
    h(
      "tr",
      head.map((cell) => h("th", { scope: "col" }, cell)),
    ),
  );
  return h(".sideways", h("table", top, h("tbody", rows.map(row))));
}

export function command(line) {
  async function onclick(event) {
    getSelection().selectAllChildren(event.currentTarget.previousSibling);
    copied = await navigator.clipboard?.writeText(line).then(
      () => line,
      () => null,
    );
    redraw();
  }
  return h(".command", h("code", line), h("button", { onclick }, copied === line ? "Copied" : "Copy"));
}
