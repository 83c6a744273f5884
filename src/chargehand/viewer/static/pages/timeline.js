// When each task ran, with its calls, its waits and the critical path.

import { h } from "../lib/dom.js";
import { duration, number } from "../lib/format.js";
import { panel } from "../lib/route.js";
import { children, lineage, nameOf, once, outline, secondsOf, statusOf } from "../lib/run.js";
import { icon, name } from "../parts/basics.js";
import { choices, matching, search } from "../parts/filters.js";
import { criticalTasks, legend } from "../parts/layers.js";
import { list } from "../parts/list.js";

const STEPS = [
  0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600,
];
const LOOKS = {
  team: "group",
  fan: "group",
  attempt: "try",
  settled: "try",
  wait: "wait",
  tool: "call layer-tool",
  undo: "call layer-tool",
};
const BAD = ["failed", "refused", "interrupted"];
const MOST_ITEMS = 6;

const isLong = (run, task) => task.kind === "fan" && children(run, task.id).length > MOST_ITEMS;

/** A long fan-out is one row, followed by the first of its items that failed. */
function summary(run, id) {
  const failed = (fan) =>
    children(run, fan.id)
      .filter((item) => item.status === "failed")
      .slice(0, MOST_ITEMS);
  return children(run, id).flatMap((task) => [task, ...(isLong(run, task) ? failed(task) : summary(run, task.id))]);
}

export function timelineTab(run, place) {
  const critical = criticalTasks(run);
  const key = JSON.stringify([run.id, "timeline", place.q, place.show]);
  const matches = (task) => matching(place, task.id, task.worker, task.title);
  const found = once(run, key, () => (place.show || place.q ? outline(run).filter(matches) : summary(run, "")));
  const items = place.show === "critical path" ? found.filter((task) => critical.has(task.id)) : found;
  const shows = { "every task": outline(run).length, "critical path": critical.size };
  const total = Math.max(run.head.now, 0.001);
  const at = (seconds) => `${(100 * seconds) / total}%`;
  const most = innerWidth < 720 ? 5 : 8;
  const step = STEPS.find((each) => total / each <= most) ?? 3600 * Math.ceil(total / 3600 / most);
  // The last label needs room before the axis ends.
  const ticks = Array.from({ length: Math.ceil(((1 - 0.6 / most) * total) / step) }, (_, index) => index * step);
  const pauses = run.head.pauses.map(([start, seconds, why]) =>
    h("i.pause", { style: { left: at(start) }, title: `Paused for ${duration(seconds)}: ${why}` }),
  );

  function bar([kind, ready, start, end, status, label]) {
    const stretch = (from, to) => ({ left: at(from), width: at(to - from) });
    const until = end ?? total;
    return [
      start - ready > total / 500 &&
        h("i.queue", { style: stretch(ready, start), title: `In a queue for ${duration(start - ready)}` }),
      h("i", {
        class: `${LOOKS[kind] ?? "call"} ${BAD.includes(status) ? "bad" : ""}`,
        style: stretch(start, until),
        title: `${label}: ${status}, ${duration(until - start)}`,
      }),
    ];
  }
  const row = (task, near) => ({
    href: panel({ task: task.id }),
    current: place.task === task.id,
    cells: [
      h(
        "span.label",
        { style: { "padding-left": `${16 * (lineage(run, task.id).length - 1)}px` } },
        icon(statusOf(run, task)),
        h("b", name(nameOf(task), near.map(nameOf))),
        h("span.quiet", task.worker, isLong(run, task) && ` × ${number(children(run, task.id).length)}`),
      ),
      h(
        "span.flag",
        critical.has(task.id) &&
          h("i.critical", { role: "img", "aria-label": "on the critical path", title: "On the critical path" }),
      ),
      h(
        "span.track",
        { class: `layer-${task.layer} ${critical.has(task.id) ? "hot" : ""}`, style: { "--tick": at(step) } },
        (task.bars ?? []).map(bar),
        pauses,
      ),
      h("span.figure", duration(secondsOf(run, task))),
    ],
  });
  const axis = h(
    "span.axis",
    ticks.map((tick) => h("span", { style: { left: at(tick) } }, tick ? duration(tick).replace(".0s", "s") : "0")),
  );
  const keys = [
    ["bad", "Failed"],
    ["queue", "Queued"],
    ["wait", "Waiting for a person"],
    ...(pauses.length ? [["pause", "Paused, not to scale"]] : []),
  ];
  return [
    h(
      ".tools",
      search(place, "Filter tasks"),
      choices(place, "show", shows, "folded"),
      legend(["planning", "worker", "tool", "synthesis"], ...keys),
    ),
    list({
      name: key,
      label: "Timeline",
      items,
      row,
      head: ["Task", "", axis, h("span.figure", "Time")],
      columns: "minmax(200px, 1fr) 10px minmax(200px, 3fr) 56px",
      narrow: "minmax(0, 1fr) 10px 56px",
      areas: ["a b d", "c c c"],
    }),
  ];
}
