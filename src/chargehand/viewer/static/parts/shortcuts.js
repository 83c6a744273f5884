// The keys that work on every page. None of them changes a run.

import { toggleTheme } from "./bar.js";

const find = (selector, index = 0) => document.querySelectorAll(selector)[index];

const ACTIONS = {
  Escape: () => find(".panel .close")?.click(),
  "/": () => find("input[type=search]")?.focus(),
  "?": () => find("#keys").togglePopover(),
  t: toggleTheme,
  r: () => find(".pages a", 0)?.click(),
  i: () => find(".pages a", 1)?.click(),
  c: () => find(".pages a", 2)?.click(),
};

export function onShortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  if (event.key === "Escape" && find("#keys:popover-open")) return;
  const tab = /^[1-9]$/.test(event.key) && find(".tabs a", event.key - 1);
  if (tab) {
    tab.focus();
    tab.click();
  } else if (Object.hasOwn(ACTIONS, event.key)) {
    event.preventDefault();
    ACTIONS[event.key]();
  }
}
