// What a run waits for, with the means to answer it and the command that takes it up again.

import { report } from "../lib/data.js";
import { h, redraw } from "../lib/dom.js";
import { capital, number, visible, words } from "../lib/format.js";
import { link } from "../lib/route.js";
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

export function waitingFor(run) {
  const more = run.open - run.requests.length;
  return [
    run.requests.map((request) => requestForm(run.id, request)),
    more > 0 && h("p.quiet", `${number(more)} more come up as these are answered.`),
    run.reasons.map((reason) => h("p.reason", ticked(reason))),
    run.next && h(".next", h("p", ticked(run.next.text)), command(run.next.command)),
  ];
}

function requestForm(run, request) {
  const key = JSON.stringify([run, request.id, request.detail]);
  const task = request.task && h("a", { href: link("plan", { run, task: request.task }) }, request.task);
  return h(
    "article.request",
    { key, "aria-label": `Request ${request.id}` },
    h(
      "h3",
      capital(words(request.kind)),
      request.tool && h("code", request.tool),
      h("span.quiet", request.id, task && [" in task ", task]),
    ),
    h("p.said", visible(request.message)),
    request.detail != null && text(request.detail),
    !report && controls(run, request, key),
  );
}

function controls(run, request, key) {
  const editable = request.kind === "plan" || (request.kind === "approval" && request.tool);
  const [approve, give] = WAYS[request.kind] ?? [];
  if (!drafts.has(key))
    drafts.set(key, { note: "", value: editable ? visible(request.detail) : "", json: Boolean(editable) });
  const draft = drafts.get(key);
  const writing = !approve || draft.open;
  const send = (kind) =>
    acting(() => {
      const value = kind === "answer" ? { [draft.json ? "json" : "text"]: draft.value } : {};
      return { run, request: request.id, kind, note: draft.note, ...value };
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
            { key: "answer", onclick: send("answer") },
            editable ? "Approve as edited" : "Send the answer",
          )
        : h("button.primary", { key: "approve", onclick: send("approve") }, approve),
      give &&
        (editable || request.kind !== "approval") &&
        h("button", { key: "edit", onclick: toggle }, draft.open ? "Back" : give),
      h("button", { key: "deny", onclick: send("deny") }, "Deny"),
      writing && !editable && h("label", h("input", asJson), "The answer is JSON"),
      h("input.note", { ...bound("note"), placeholder: "Note (optional)", "aria-label": "Note" }),
    ),
  ];
}
