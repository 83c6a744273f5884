// What a task was asked, what it gave and how it got there.

import { h } from "../lib/dom.js";
import { counted, visible, words } from "../lib/format.js";
import { panel, route } from "../lib/route.js";
import { about, statusOf } from "../lib/run.js";
import { badge, loaded } from "./basics.js";
import { output, quotes } from "./citations.js";
import { attempts, hasFailed, withInner } from "./transcript.js";

const MOST_LINKS = 12;

/** `below` is the list of the task's own tasks, if it has any. */
export function taskDetails(run, task, below) {
  const field = ([name, value]) => h("div", h("dt", words(name)), h("dd", visible(value)));
  return loaded(about(run, "task", { task: task.id }), (detail) => {
    const failed = detail.attempts.flatMap((attempt) => attempt.steps).flatMap(withInner).filter(hasFailed);
    // A task that carried on says nothing else about its failed call, so it opens there.
    const step = Number(route().step ?? (task.status === "succeeded" ? failed[0]?.seq : null));
    return [
      detail.failure && h("p.problem", h("b", `${words(detail.failure.kind)}: `), visible(detail.failure.message)),
      detail.marks.map((mark) => h("p.reason", visible(mark))),
      failed.length > 0 && failedCalls(task, failed),
      conditions(task),
      h("h3", "Packet"),
      h("dl.packet", Object.entries(detail.packet).map(field)),
      detail.output && [h("h3", task.round > 1 ? `Output of round ${task.round}` : "Output"), output(detail.output)],
      detail.output?.cited > 0 && [h("h3", "Evidence"), quotes(detail.output)],
      detail.rounds.length > 0 && [h("h3", "Earlier rounds"), detail.rounds.map(round)],
      below && [h("h3", "Its tasks"), below],
      detail.attempts.length > 0 && [h("h3", "Transcript"), attempts(detail.attempts, statusOf(run, task), step)],
    ];
  });
}

function failedCalls(task, calls) {
  const open = (call) => [" ", h("a", { href: panel({ task: task.id, step: call.seq }) }, call.tool)];
  const ending = calls.some((call) => call.status === "refused") ? "did not go through" : "failed";
  return h("p.reason", `${counted(calls.length, "tool call")} ${ending}:`, calls.slice(0, MOST_LINKS).map(open));
}

function conditions({ when, loop, reason }) {
  const to = (task, label) => h("a", { href: panel({ task }) }, label);
  return [
    reason && h("p.remark", h("b", "Not needed: "), visible(reason)),
    when && !reason && h("p.remark", "It runs only when ", to(when.source, when.text), "."),
    loop &&
      h(
        "p.remark",
        "It repeats from ",
        to(loop.from, loop.from),
        ` until ${loop.until}. This is round ${loop.round} of at most ${loop.max}.`,
      ),
  ];
}

function round(each) {
  return h("section.attempt", h("h4", `Round ${each.round}`, badge(each.status)), each.output && output(each.output));
}
