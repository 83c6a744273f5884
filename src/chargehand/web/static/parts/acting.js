// Sends an action, and says what came of it.

import { ask, refresh, report } from "../lib/data.js";
import { h, redraw } from "../lib/dom.js";
import { command, ticked } from "./basics.js";

let last = null;
let busy = false;
let confirming = null;

export function forgetOutcome() {
  last = confirming = null;
}

/** A handler for a button. The second click of a double click would land on whichever request had moved up. */
export const acting = (action) => async (event) => {
  if (busy || event.detail > 1) return;
  busy = true;
  const sent = action();
  last = { ...(await ask("act", {}, sent)), run: sent.run, unseen: true };
  busy = false;
  confirming = null;
  refresh();
};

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
  const onclick = acting(() => ({ run, kind: "retry", tasks: task ? [task] : [] }));
  return !report && h("button", { key: "retry", onclick }, task ? "Retry this task" : "Retry");
}

export function cancelButton(run) {
  if (report) return null;
  const confirm = (id) => () => ((confirming = id), redraw());
  const sure = confirming === run;
  return [
    h("button", { key: "ask", onclick: confirm(sure ? null : run) }, sure ? "Keep it" : "Cancel run"),
    sure && h("button.danger", { onclick: acting(() => ({ run, kind: "cancel" })) }, "Yes, cancel it"),
  ];
}
