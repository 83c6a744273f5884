// Sends an action, such as an approval, and shows the outcome.

import { aimed } from "../lib/aim.js";
import { ask, refresh, report } from "../lib/data.js";
import { h, redraw } from "../lib/dom.js";
import { forgetSlots, hasEmptySlots, markAnswered, slotsOf } from "../lib/slots.js";
import { command, ticked } from "./basics.js";

let last = null;
let busy = false;
let confirming = null;

export function forgetOutcome() {
  last = confirming = null;
}

/** The properties of a button that acts on `target`, which is the key of a request or the id of a run. */
export const acting = (target, action) => ({
  "data-target": target,
  onclick: async (event) => {
    // The second click of a double click was not aimed at anything.
    if (busy || event.detail > 1) return;
    if (!aimed(event)) {
      last = { error: "The page moved as you were about to click, so nothing was sent. Check it, and click again." };
      return redraw();
    }
    busy = true;
    const sent = action();
    const cards = slotsOf("inbox").filter(({ item }) => item.run.id === sent.run);
    const holds = ({ item }) => !sent.request || item.keys.has(target);
    markAnswered(target, ...cards.filter(holds).map((slot) => slot.key));
    last = { ...(await ask("act", {}, sent)), run: sent.run, unseen: true };
    busy = false;
    confirming = null;
    refresh();
  },
});

/** The button that closes the gaps. It is hidden, but keeps its space, while there are none. */
export function clearButton() {
  const style = { visibility: hasEmptySlots() ? "visible" : "hidden" };
  return !report && h("button.clear", { style, onclick: () => (forgetSlots(), redraw()) }, "Close the gaps");
}

export function outcome() {
  if (!last) return null;
  const after = (element) => {
    if (last.unseen && !last.error) element.focus();
    last.unseen = false;
  };
  const onclick = () => (forgetOutcome(), redraw(), document.querySelector("main").focus());
  return h(
    "section.outcome",
    { class: last.error && "refused", role: last.error ? "alert" : "status", tabindex: -1, after },
    h("p", last.error ? ticked(last.error) : [h("strong", `${last.run}: ${last.done} `), ticked(last.text)]),
    last.command && command(last.command),
    h("button.close", { onclick, "aria-label": "Dismiss" }, "×"),
  );
}

export function retryButton(run, task = null) {
  const retry = acting(run, () => ({ run, kind: "retry", tasks: task ? [task] : [] }));
  return !report && h("button", { key: "retry", ...retry }, task ? "Retry this task" : "Retry");
}

export function cancelButton(run) {
  if (report) return null;
  const confirm = (id) => () => ((confirming = id), redraw());
  const sure = confirming === run;
  return [
    h("button", { key: "ask", onclick: confirm(sure ? null : run) }, sure ? "Keep it" : "Cancel run"),
    sure && h("button.danger", acting(run, () => ({ run, kind: "cancel" })), "Yes, cancel it"),
  ];
}
