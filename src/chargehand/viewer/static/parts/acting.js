// Sends an action, such as an approval, and follows it until the run has accepted or refused it.

import { aimed } from "../lib/aim.js";
import { ask, isSlow, load, refresh, report, server } from "../lib/data.js";
import { h, redraw } from "../lib/dom.js";
import { forgetDraft } from "../lib/drafts.js";
import { forgetSlots, hasEmptySlots, markAnswered, slotsOf } from "../lib/slots.js";
import { command, ticked } from "./basics.js";

const LOST = "The viewer is not answering, so this may not have been recorded. The page will show whether it was.";
let last = null;
let sending = null;
// Two actions can have the same `follow`, and the second must not be given the first one's outcome.
let actionsSent = 0;
let confirming = null;

export function forgetOutcome() {
  last = confirming = null;
}

/** Says that nothing was sent, and why. */
export function refuse(why) {
  last = { state: "refused", text: why };
  redraw();
}

/**
 * The properties of a button that acts on `target`, which is the key of a request or the id of a run. `action` gives
 * what to send about `run`, or nothing if it has refused.
 */
export const acting = (run, target, action) => ({
  "data-target": target,
  "aria-disabled": sending != null && "true",
  onclick: async (event) => {
    // The second click of a double click was not aimed at anything.
    if (sending || event.detail > 1) return;
    if (!aimed(event)) {
      return refuse("The page moved as you were about to click, so nothing was sent. Check it, and click again.");
    }
    const sent = action();
    if (!sent) return;
    const cards = slotsOf("inbox").filter(({ item }) => item.run.instance === run.instance);
    const holds = ({ item }) => !sent.request || item.keys.has(target);
    markAnswered(target, ...cards.filter(holds).map((slot) => slot.key));
    sending = run.id;
    actionsSent += 1;
    redraw();
    const reply = await ask("act", {}, { run: run.id, instance: run.instance, ...sent });
    const refusal = reply.error && { state: "refused", text: reply.away ? LOST : reply.error };
    last = { ...(refusal || reply), run: { id: run.id, instance: run.instance }, kind: sent.kind, target, unseen: true };
    sending = confirming = null;
    refresh();
  },
});

/** The button that closes the gaps. It is hidden, but keeps its space, while there are none. */
export function clearButton() {
  const style = { visibility: hasEmptySlots() ? "visible" : "hidden" };
  return !report && h("button.clear", { style, onclick: () => (forgetSlots(), redraw()) }, "Close the gaps");
}

function follow() {
  const now = last.state === "pending" && load("outcome", { ...last.follow, action: actionsSent }, server.tick);
  if (now && !now.away) {
    const { run, kind, target, done, unseen } = last;
    last = { run, kind, target, done, unseen, follow: last.follow, ...now };
    if (now.error) Object.assign(last, { state: "refused", text: now.error });
  }
  // A refused answer is there to be corrected, so its draft is kept until the run has accepted it.
  if (last.state === "done" && last.target) forgetDraft(last.target), (last.target = null);
}

export function outcome() {
  if (sending) {
    const said = isSlow() ? "The viewer has not answered yet, so this may not be recorded." : "";
    return h("section.outcome.pending", { role: "status" }, h("p", h("strong", `${sending}: Sending… `), said));
  }
  if (!last) return null;
  follow();
  const refused = last.state === "refused";
  const after = (element) => {
    if (last?.unseen && !refused) element.focus();
    if (last) last.unseen = false;
  };
  const onclick = () => (forgetOutcome(), redraw(), document.querySelector("main").focus());
  const restore = last.kind === "dismiss" && !refused && acting(last.run, last.run.id, () => ({ kind: "restore" }));
  return h(
    "section.outcome",
    { class: last.state, role: refused ? "alert" : "status", tabindex: -1, after },
    h("p", last.run && h("strong", `${last.run.id}: `, !refused && `${last.done} `), ticked(last.text)),
    !last.found && last.command && command(last.command),
    h(".actions", last.resumable && !last.cap && resumeButton(last.run, last), restore && h("button", restore, "Undo")),
    h("button.close", { onclick, "aria-label": "Close the message" }, "×"),
  );
}

/** `more` gives the rest of the action. */
export function resumeButton(run, next, more = () => ({})) {
  if (next.starting) return h("button.primary", { key: "resume", "aria-disabled": "true" }, "Resuming…");
  return h("button.primary", { key: "resume", ...acting(run, run.id, () => ({ kind: "resume", ...more() })) }, "Resume");
}

export function retryButton(run, task = null) {
  const retry = acting(run, run.id, () => ({ kind: "retry", tasks: task ? [task] : [] }));
  return !report && h("button", { key: "retry", ...retry }, task ? "Retry this task" : "Retry");
}

export const dismissButton = (run) =>
  h("button", { key: "dismiss", ...acting(run, run.id, () => ({ kind: "dismiss" })) }, "Dismiss");

/** A button that only asks whether to act on `subject`, and then a second one with the properties `action`. */
export function confirmed(subject, label, answer, action) {
  const asked = confirming === subject;
  const onclick = () => ((confirming = asked ? null : subject), redraw());
  return [h("button", { key: "ask", onclick }, asked ? "Keep it" : label), asked && h("button.danger", action, answer)];
}

/** The buttons that still apply to a run as a whole. */
export function runButtons(run) {
  const cancel = confirmed(run.instance, "Cancel run", "Yes, cancel it", acting(run, run.id, () => ({ kind: "cancel" })));
  return [run.retriable && retryButton(run), !report && run.ended === false && !run.stopping && cancel];
}
