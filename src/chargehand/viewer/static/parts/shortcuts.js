// The keys that work on every page. None of them changes a run.

import { toggleTheme } from "./bar.js";

const find = (selector, index = 0) => document.querySelectorAll(selector)[index];

const ACTIONS = {
  Escape: () => find(".panel .close")?.click(),
  "/": () => find("input[type=search]")?.focus(),
  "?": () => find("#keys").togglePopover(),
  t: toggleTheme,
  r: () => find(".pages [href^='#/runs']")?.click(),
  i: () => find(".pages [href^='#/inbox']")?.click(),
  c: () => find(".pages [href^='#/compare']")?.click(),
};
const LINE = 40;
const scrolls = (element) =>
  element?.scrollHeight > element?.clientHeight + 1 && getComputedStyle(element).overflowY === "auto";

/** The window itself never scrolls, so a key pressed on a tab or the bar is passed to the part that does. */
function scrollContent({ key, shiftKey, target, defaultPrevented }) {
  if (defaultPrevented || (key === " " && target.matches("button, summary"))) return false;
  for (let each = target; each; each = each.parentElement) if (scrolls(each)) return false;
  const parts = target.closest("main") ? ["main .list"] : [".panel .inside", "main", "main .list"];
  const content = parts.map((selector) => find(selector)).find(scrolls);
  if (!content) return false;
  const page = content.clientHeight - 2 * LINE;
  const all = content.scrollHeight;
  const steps = { PageDown: page, PageUp: -page, ArrowDown: LINE, ArrowUp: -LINE, End: all, Home: -all };
  const step = key === " " ? (shiftKey ? -page : page) : Object.hasOwn(steps, key) && steps[key];
  if (step) content.scrollBy(0, step);
  return Boolean(step);
}

export function onShortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  if (event.key === "Escape" && find("#keys:popover-open")) return;
  if (scrollContent(event)) return event.preventDefault();
  const tab = /^[1-9]$/.test(event.key) && find(".tabs a", event.key - 1);
  if (tab) {
    tab.focus();
    tab.click();
  } else if (Object.hasOwn(ACTIONS, event.key)) {
    event.preventDefault();
    ACTIONS[event.key]();
  }
}
