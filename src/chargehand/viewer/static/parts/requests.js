// What a run waits for, with the means to answer it, what has been recorded, and the means to resume it.

import { report } from "../lib/data.js";
import { h, redraw } from "../lib/dom.js";
import { changeDraft, draftOf } from "../lib/drafts.js";
import { capital, number, visible, words } from "../lib/format.js";
import { link } from "../lib/route.js";
import { emptySlot, filling, placed } from "../lib/slots.js";
import { acting, refuse, resumeButton } from "./acting.js";
import { command, text, ticked } from "./basics.js";
import { form, formJson } from "./form.js";

// By kind of request: what approving is called, and what giving a value is called.
const WAYS = {
  approval: ["Approve", "Edit the arguments"],
  plan: ["Approve", "Edit the plan"],
  unknown_outcome: ["Make the call again", "Say what it returned"],
  failure: ["Run it again", "Give its output"],
  undo_failed: ["Try again"],
};
const CAPS = { tokens: "tokens", usd: "US dollars", calls: "model calls", seconds: "seconds" };
const RECORDED = {
  cancel: "A cancellation",
  rollback: "A rollback",
  retry: "A retry",
  steer: "A note",
  fork: "A fork",
  undone: "A compensation by another run",
};
const OUTCOMES = { returned: "returned", raised: "raised", running: "is still running", unknown: "was cut off" };

export const requestKey = (run, request) => JSON.stringify([run.id, request.id, request.digest]);

/** A run's open requests, and those whose answers it has yet to act on. */
export const requestsOf = (run) => [...run.requests, ...run.answered];

/** The forms of a run's requests, or of those with these keys. Each keeps its place in the list `name`. */
export function requestList(name, run, keys = null) {
  const all = requestsOf(run).map((request) => [requestKey(run, request), request]);
  return placed(name, new Map(keys instanceof Set ? all.filter(([key]) => keys.has(key)) : all)).map((slot) => {
    if (slot.empty) return emptySlot(slot, `${slot.item.id} is no longer open.`);
    return slot.item.answer ? recordedAnswer(run, slot) : requestForm(run, slot);
  });
}

/** The part below a run's requests: what else is recorded, and what the run needs in order to continue. */
export function nextSteps(run) {
  const more = run.open - run.requests.length;
  const recorded = ({ kind, tasks, by, note }) =>
    h(
      "p.recorded",
      h("b", `${RECORDED[kind]}${kind === "retry" ? ` of ${visible(tasks.join(", ")) || "the dead tasks"}` : ""}`),
      ` is recorded${by && `, from ${visible(by)}`}.`,
      kind === "steer" && ` ${visible(note)}`,
    );
  return [
    more > 0 && h("p.quiet", `${number(more)} more come up as these are answered.`),
    run.recorded.map(recorded),
    run.reasons.map((reason) => h("p.reason", ticked(reason))),
    run.next && resumeStep(run, run.next),
  ];
}

function resumeStep(run, next) {
  const key = `cap ${run.instance} ${next.cap?.value}`;
  const draft = next.cap && draftOf(key, { value: "" });
  const oninput = (event) => changeDraft(key, { value: event.target.value });
  const cap = () => (next.cap ? { cap: Number(draft.value) } : {});
  const unit = next.cap && `New cap in ${CAPS[next.cap.name]}`;
  return h(
    ".next",
    h("p", ticked(next.text)),
    next.failure && h("p.problem", h("b", "It could not be resumed. "), ticked(visible(next.failure))),
    next.resumable &&
      h(
        ".actions",
        next.cap && h("label", unit, h("input", { type: "number", min: 0, step: "any", value: draft.value, oninput })),
        resumeButton(run, next, cap),
      ),
    (!next.found || next.failure) && command(next.command),
  );
}

function requestHeading(run, request, title) {
  const task = request.task && h("a", { href: link("plan", { run: run.id, task: request.task }) }, request.task);
  return h(
    "h3",
    title,
    request.tool && h("code", request.tool),
    h("span.quiet", request.id, task && [" in task ", task]),
  );
}

/** It takes the height of the form that it replaces, so that no button below it moves. */
function recordedAnswer(run, slot) {
  const { answer, ...request } = slot.item;
  const edited = answer.kind === "answer" && ["approval", "plan"].includes(request.kind);
  const unchecked = `${edited ? "Edit" : "Answer"} recorded, not yet accepted`;
  const title = { approve: "Approved", deny: "Denied", answer: unchecked }[answer.kind];
  const shown = answer.value ?? request.detail;
  return h(
    "article.answered",
    {
      key: `answered ${slot.key}`,
      style: { height: slot.formHeight && `${slot.formHeight}px` },
      after: filling(slot).after,
      "aria-label": `Answer to ${request.id}`,
    },
    requestHeading(run, request, title + (answer.for_run ? " for the rest of the run" : "")),
    !edited && h("p.said", visible(request.message)),
    shown != null && text(shown),
    answer.note && h("p.said", "Note: ", visible(answer.note)),
    h(
      "p.quiet",
      `Recorded${answer.by && ` by ${visible(answer.by)}`}. `,
      answer.kind === "answer" ? "The run has yet to check it, and may refuse it." : "The run has yet to act on it.",
    ),
  );
}

function requestForm(run, slot) {
  const { key, item: request } = slot;
  const after = (element) => (slot.formHeight = filling(slot).after(element));
  return h(
    "article.request",
    { key, after, "aria-label": `Request ${request.id}` },
    requestHeading(run, request, capital(words(request.kind))),
    h("p.said", visible(request.message)),
    request.packet.length > 0 ? packet(request.packet) : request.detail != null && text(request.detail),
    request.earlier.length > 0 &&
      h("section.earlier", h("h4", "Earlier calls in this run"), request.earlier.map(earlierCall)),
    request.refusal && h("p.problem", h("b", "The last answer was refused. "), visible(request.refusal)),
    !report && controls(run, request, key),
  );
}

function packet(fields) {
  return h("dl.packet", fields.map(([name, value]) => h("div", h("dt", words(name)), h("dd", visible(value)))));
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
  const value = editable ? visible(request.detail) : "";
  const draft = draftOf(key, { note: "", value, json: Boolean(editable), fields: {} });
  const change = (changes) => (changeDraft(key, changes), redraw());
  const writing = !approve || draft.open;
  const shaped = request.fields.length > 0;
  const answer = () =>
    shaped ? formJson(request.fields, draft.fields) : { [draft.json ? "json" : "text"]: draft.value };
  const send = (kind, more = {}) =>
    acting(run, key, () => {
      const { problem, ...given } = kind === "answer" ? answer() : {};
      if (problem) return refuse(problem);
      return { request: request.id, digest: request.digest, kind, note: draft.note, ...given, ...more };
    });
  const bound = (name) => ({ value: draft[name], oninput: (event) => change({ [name]: event.target.value }) });
  const toggle = () => change({ open: !draft.open });
  const rows = Math.min(14, draft.value.split("\n").length + 1);
  const after = (element, fresh) => fresh && element.parentNode.contains(document.activeElement) && element.focus();
  const asJson = { type: "checkbox", checked: draft.json, onchange: (event) => change({ json: event.target.checked }) };
  return [
    writing && shaped && form(request.fields, draft.fields, (fields) => change({ fields })),
    writing &&
      !shaped &&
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
      writing && !editable && !shaped && h("label", h("input", asJson), "The answer is JSON"),
      h("input.note", { ...bound("note"), placeholder: "Note (optional)", "aria-label": "Note" }),
    ),
  ];
}
