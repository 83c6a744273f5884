// A task's attempts: what it was told, what it said and which tools it called.

import { h } from "../lib/dom.js";
import { counted, dollars, duration, number, visible, words } from "../lib/format.js";
import { badge, icon, text, ticked } from "./basics.js";
import { pictures } from "./images.js";
import { toolSource } from "./tools.js";

const SPEAKERS = {
  system: "Instructions",
  user: "Told",
  assistant: "Model",
  output: "Returned",
  error: "Error",
  spent: "Reported spend",
};
const CALLS = { returned: "succeeded", asked: "pending", running: "running" };
let inSight = null;

export const withInner = (step) => [step, ...(step.inner ?? []).flatMap(withInner)];
export const hasFailed = (step) => step.kind === "call" && ["raised", "failed", "refused"].includes(step.status);

/**
 * An attempt that has not ended is shown with `status`, the task's, which is more accurate.
 * The step or attempt whose `seq` is `chosen` is open and in sight.
 */
export function attempts(all, status, chosen) {
  return all.map((attempt, index) => {
    const steps = h(
      "ol.steps",
      attempt.steps.map((each) => step(each, chosen)),
    );
    if (!attempt.number) return steps;
    const tokens = attempt.steps.reduce(
      (sum, { usage }) => sum + (usage ? usage.input_tokens + usage.output_tokens : 0),
      0,
    );
    const figures = [
      attempt.process,
      tokens && counted(tokens, "token"),
      attempt.end && duration(attempt.seconds),
    ];
    const { failure, next } = attempt;
    const inRound = all.slice(0, index + 1).filter((each) => each.number && each.round === attempt.round).length;
    const again = inRound > 1 ? `, attempt ${inRound}` : "";
    return h(
      "section.attempt",
      reveal(attempt.seq === chosen),
      h(
        "h4",
        attempt.round ? `Round ${attempt.round}${again}` : `Attempt ${attempt.number}`,
        badge(attempt.end ? attempt.status : status),
        h("small", figures.filter(Boolean).join(" · ")),
      ),
      steps,
      failure &&
        h("p.problem", h("b", `${words(failure.kind)}: `), visible(failure.message), next && h("i", ` Next: ${next}.`)),
    );
  });
}

/** Scrolls once, so that a live run does not take the reader back there. */
function reveal(isChosen) {
  const after = (element) => {
    if (inSight !== element) element.scrollIntoView({ block: "start" });
    inSight = element;
  };
  return isChosen ? { "aria-current": "step", after } : {};
}

function step(each, chosen) {
  if (each.kind === "note") return h("li.aside", ticked(visible(each.text)));
  const status = CALLS[each.status] ?? "failed";
  const isCall = each.kind === "call";
  const { usage } = each;
  const figures = [
    each.cached && "from the cache",
    each.replayed && "from the record",
    each.inner && counted(each.inner.length, "call"),
    each.images && counted(each.images.length, "image"),
    usage && `${number(usage.input_tokens)} in, ${number(usage.output_tokens)} out`,
    usage?.usd && dollars(usage.usd),
    isCall && status === "failed" && each.status,
    each.seconds != null && duration(each.seconds),
  ];
  const gist = isCall ? (each.gist ?? each.arguments) : each.kind === "assistant" ? each.model : each.text;
  const summary = h(
    "summary",
    isCall ? [icon(status), h("b", h("code", each.tool))] : h("b", SPEAKERS[each.kind] ?? each.kind),
    h("span.gist", visible(gist.slice(0, 200))),
    h("small", figures.filter(Boolean).join(" · ")),
  );
  const body = isCall ? callBody(each, chosen) : text(each.text || "(only tool calls)");
  const notable = isCall ? status === "failed" : Boolean(each.text) && ["assistant", "error"].includes(each.kind);
  const open = notable || withInner(each).some(({ seq }) => seq === chosen);
  return h(
    "li.step",
    { class: each.kind, ...reveal(each.seq === chosen) },
    h("details", { open }, summary, body),
    each.page && h("p.visited", each.page.title && h("b", visible(each.page.title)), " ", visible(each.page.url)),
    pictures(each.images),
  );
}

function callBody({ asked, arguments: given, fields, made, defines, inner, text: result, traceback }, chosen) {
  const field = ([name, value]) => h("div", h("dt", visible(name)), h("dd", visible(value)));
  return [
    asked && [h("h5", "Asked for"), text(asked)],
    fields?.length > 0 && [h("h5", "Form"), h("dl.packet", fields.map(field))],
    defines ? toolSource(made) : [h("h5", "Arguments"), text(given)],
    made &&
      !defines &&
      h(
        "details.made",
        h("summary", `Code and tests of ${made.name}`, h("small", origin(made))),
        toolSource(made),
      ),
    inner && [
      h("h5", defines ? "Calls of its tests" : "Its calls"),
      h(
        "ol.steps.inner",
        inner.map((each) => step(each, chosen)),
      ),
    ],
    result && [h("h5", "Result"), text(result)],
    traceback && [h("h5", "Traceback"), h("pre.text.traceback", visible(traceback))],
  ];
}

const origin = ({ version }) => (version ? `version ${version}, from the library` : "made in this run");
