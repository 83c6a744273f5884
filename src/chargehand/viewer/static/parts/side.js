// The side panel. It takes the focus when it opens, and gives it back when it closes.

import { h } from "../lib/dom.js";
import { panel } from "../lib/route.js";

let opener = null;
let wasOpen = false;

export function side(key, heading, ...body) {
  function after(element, fresh) {
    if (!fresh) return;
    if (document.activeElement !== document.body) opener = document.activeElement;
    wasOpen = true;
    element.lastChild.focus({ preventScroll: true });
  }
  return h(
    "aside.panel",
    { key, after, "aria-label": "Details" },
    h("header", h("h2", heading), h("a.close", { href: panel(), "aria-label": "Close the panel" }, "×")),
    h(".inside", { tabindex: 0 }, body),
  );
}

/** Called after each drawing. A page that the panel covers can't take the focus until the panel has gone. */
export function returnFocus() {
  if (!wasOpen || document.querySelector(".panel")) return;
  wasOpen = false;
  if (opener?.isConnected) opener.focus();
  else if (document.activeElement === document.body) document.querySelector("main")?.focus();
}
