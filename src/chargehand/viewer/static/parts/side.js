// The side panel. It takes the focus when it opens, and gives it back when it closes.

import { h } from "../lib/dom.js";
import { panel } from "../lib/route.js";

let opener = null;

export function side(key, heading, ...body) {
  function after(element, fresh) {
    if (!fresh) return;
    if (document.activeElement !== document.body) opener = document.activeElement;
    element.lastChild.focus({ preventScroll: true });
  }
  const onclick = () => (opener?.isConnected ? opener : document.querySelector("main")).focus();
  return h(
    "aside.panel",
    { key, after, "aria-label": "Details" },
    h("header", h("h2", heading), h("a.close", { href: panel(), onclick, "aria-label": "Close the panel" }, "×")),
    h(".inside", { tabindex: 0 }, body),
  );
}
