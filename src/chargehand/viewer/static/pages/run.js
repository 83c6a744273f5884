// What the pages of one run share: its heading, the tabs and the side panel.

import { report } from "../lib/data.js";
import { h } from "../lib/dom.js";
import { cost, dollars, duration, number, visible, when } from "../lib/format.js";
import { link } from "../lib/route.js";
import { loadRun } from "../lib/run.js";
import { runButtons } from "../parts/acting.js";
import { facts, loaded, message, runBadge, ticked } from "../parts/basics.js";
import { layerPanel } from "../parts/diagnosis.js";
import { sourcePanel } from "../parts/source.js";
import { groupPanel, taskPanel } from "../parts/task.js";
import { answerTab } from "./answer.js";
import { changesTab } from "./changes.js";
import { coverageTab } from "./coverage.js";
import { metricsTab } from "./metrics.js";
import { overviewTab } from "./overview.js";
import { planTab } from "./plan.js";
import { tasksTab } from "./tasks.js";
import { timelineTab } from "./timeline.js";

export const TABS = {
  overview: ["Overview", overviewTab],
  plan: ["Plan", planTab],
  timeline: ["Timeline", timelineTab],
  tasks: ["Tasks", tasksTab],
  answer: ["Answer", answerTab],
  coverage: ["Coverage", coverageTab],
  metrics: ["Metrics", metricsTab],
  changes: ["Changes", changesTab],
};

export function runPage(place) {
  const run = loadRun(place.run);
  if (!run) return h("main.page", { tabindex: -1 }, loaded(run));
  if (run.error) return message("This run can't be shown", run.error);
  const current = Object.hasOwn(TABS, place.page) ? place.page : "overview";
  const tab = ([page, [label]]) =>
    (page !== "changes" || run.head.workspace) &&
    h("a", { href: link(page, { run: run.id }), "aria-current": page === current && "page" }, label);
  return [
    h(
      "header.run",
      heading(run.head),
      h("nav.tabs", { "aria-label": "Views of the run" }, Object.entries(TABS).map(tab)),
    ),
    report?.left_out.length > 0 && h("p.left-out", ticked(report.left_out.join(" "))),
    h(
      ".split",
      h("main.page", { key: `${run.id} ${current}`, tabindex: -1 }, TABS[current][1](run, place)),
      side(run, place),
    ),
  ];
}

function side(run, place) {
  if (place.cite) return sourcePanel(run, place.cite);
  if (place.task != null) return taskPanel(run, place.task);
  if (place.layer) return layerPanel(run, place.layer, place.shown);
  return place.group && groupPanel(run, place.team ?? "", place.group);
}

function conversationLink({ conversation: id, user }) {
  return h(report ? "b" : "a", { href: !report && link("conversations", { id, user }) }, visible(id));
}

function heading(head) {
  const of = (cap, format) => cap != null && h("small", ` of ${format(cap)}`);
  const partly = head.usd > 0 && Boolean(head.unpriced) && h("small", " (some calls have no price)");
  return h(
    ".heading",
    h(
      ".goal",
      h("h1", { title: head.goal }, visible(head.goal)),
      h(
        "p",
        h("span", { role: "status" }, runBadge(head)),
        h("b", head.id),
        h("span.quiet", `${head.team} · ${when(head.started)}`),
        head.user && h("span.quiet", "for ", h("b", visible(head.user))),
        head.conversation && h("span.quiet", "in ", conversationLink(head)),
      ),
    ),
    facts([
      ["Time", duration(head.now)],
      ["Tasks", [number(head.tasks), head.own_tasks > 0 && h("small", ` + ${number(head.own_tasks)} by the supervisor`)]],
      ["Tokens", [number(head.tokens), of(head.budget.tokens, number)]],
      (head.usd > 0 || head.unpriced) && ["Cost", [cost(head), of(head.budget.usd, dollars), partly]],
      head.unmetered.length > 0 && ["Not metered", head.unmetered.join(", ")],
    ]),
    h(".actions", runButtons(head)),
  );
}
