// What a run waits for, with the means to answer it and the command that resumes it.

import { report } from "../lib/data.js";
import { h, redraw } from "../lib/dom.js";
import { capital, number, visible, words } from "../lib/format.js";
import { link } from "../lib/route.js";
import { emptySlot, filling, placed } from "../lib/slots.js";
import { acting } from "./acting.js";
import { command, text, ticked } from "./basics.js";

// By kind of request: what approving is called, and what giving a value is called.
const WAYS = {
  approval: ["Approve", "Edit the arguments"],
  plan: ["Approve", "Edit the plan"],
  unknown_outcome: ["Make the call again", "Say what it returned"],
  failure: ["Run it again", "Give its output"],
  undo_failed: ["Try again"],
};
const drafts = new Map();

const OUTCOMES = { returned: "returned", raised: "raised", running: "is still running", unknown: "was cut off" };

export const requestKey = (run, request) => JSON.stringify([run.id, request.id, request.digest]);

/** The forms of these requests of a run, each of which keeps its place in the list `name`. */
export function requestList(name, run, requests) {
  const slots = placed(name, new Map(requests.map((request) => [requestKey(run, request), request])));
  return slots.map((slot) =>
    slot.empty ? emptySlot(slot, `${slot.item.id} is no longer open.`) : requestForm(run.id, slot),
  );
}

/** The part below a run's requests: what else the run needs in order to continue. */
export function nextSteps(run) {
  const more = run.open - run.requests.length;
  return [
    more > 0 && h("p.quiet", `${number(more)} more come up as these are answered.`),
    run.reasons.map((reason) => h("p.reason", ticked(reason))),
    run.next && h(".next", h("p", ticked(run.next.text)), command(run.next.command)),
  ];
}

function requestForm(run, slot) {
  const { key, item: request } = slot;
  const task = request.task && h("a", { href: link("plan", { run, task: request.task }) }, request.task);
  return h(
    "article.request",
    { ...filling(slot), "aria-label": `Request ${request.id}` },
    h(
      "h3",
      capital(words(request.kind)),
      request.tool && h("code", request.tool),
      h("span.quiet", request.id, task && [" in task ", task]),
    ),
    h("p.said", visible(request.message)),
    request.detail != null && text(request.detail),
    request.earlier.length > 0 &&
      h("section.earlier", h("h4", "Earlier calls in this run"), request.earlier.map(earlierCall)),
    !report && controls(run, request, key),
  );
}

function earlierCall(call) {
  const same = call.same && [", with ", h("strong", "the same arguments"), ","];
  return h(
    ".prior",
    h("p", `The call in task ${visible(call.task)}`, same, ` ${OUTCOMES[call.status]}.`),
    text(call.arguments),
    call.result != null && text(call.result),
  );
}

function controls(run, request, key) {
  const editable = request.kind === "plan" || (request.kind === "approval" && request.tool);
  const [approve, give] = WAYS[request.kind] ?? [];
  if (!drafts.has(key))
    drafts.set(key, { note: "", value: editable ? visible(request.detail) : "", json: Boolean(editable) });
  const draft = drafts.get(key);
  const writing = !approve || draft.open;
  const send = (kind, more = {}) =>
    acting(key, () => {
      const value = kind === "answer" ? { [draft.json ? "json" : "text"]: draft.value } : {};
      return { run, request: request.id, digest: request.digest, kind, note: draft.note, ...value, ...more };
    });
  const bound = (name) => ({ value: draft[name], oninput: (event) => ((draft[name] = event.target.value), redraw()) });
  const toggle = () => ((draft.open = !draft.open), redraw());
  const rows = Math.min(14, draft.value.split("\n").length + 1);
  const after = (element, fresh) => fresh && draft.open && element.focus();
  const asJson = { type: "checkbox", checked: draft.json, onchange: (event) => (draft.json = event.target.checked) };
  return [
    writing &&
      h("textarea", {
        ...bound("value"),
        rows,
        after,
        spellcheck: "false",
        "aria-label": editable ? "JSON to send" : "Answer",
      }),
    h(
      ".actions",
      writing
        ? h(
            "button.primary",
            { key: "answer", ...send("answer") },
            editable ? "Approve as edited" : "Send the answer",
          )
        : h("button.primary", { key: "approve", ...send("approve") }, approve),
      !writing &&
        request.allowable &&
        h("button", { key: "allow", ...send("approve", { for_run: true }) }, "Allow for the rest of the run"),
      give &&
        (editable || request.kind !== "approval") &&
        h("button", { key: "edit", onclick: toggle }, draft.open ? "Back" : give),
      h("button", { key: "deny", ...send("deny") }, "Deny"),
      writing && !editable && h("label", h("input", asJson), "The answer is JSON"),
      h("input.note", { ...bound("note"), placeholder: "Note (optional)", "aria-label": "Note" }),
    ),
  ];
}
