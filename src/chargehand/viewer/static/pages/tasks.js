// Every task of the run, to filter and sort.

import { h } from "../lib/dom.js";
import { cost, duration, number } from "../lib/format.js";
import { here, panel } from "../lib/route.js";
import { callTrouble, once, outline, secondsOf, statusOf } from "../lib/run.js";
import { icon, name, summaryOf } from "../parts/basics.js";
import { choices, matching, search } from "../parts/filters.js";
import { list } from "../parts/list.js";

const FIGURES = {
  attempts: ["Attempts", (run, task) => task.attempts, number],
  time: ["Time", secondsOf, duration],
  tokens: ["Tokens", (run, task) => task.tokens, number],
  cost: ["Cost", (run, task) => task.usd, (usd, task) => cost(task)],
};

export function tasksTab(run, place) {
  const key = JSON.stringify([run.id, place.status, place.q, place.sort]);
  const items = once(run, `${key} ${run.head.status}`, () => chosen(run, place));
  const counts = once(run, `counts ${run.head.status}`, () => countKinds(run));
  const figures = Object.entries(FIGURES);
  const sorter = ([figure, [label]]) =>
    h(
      "a.figure",
      { href: here({ sort: place.sort === figure ? null : figure }), title: "Sort, most first" },
      label,
      place.sort === figure && " ↓",
    );
  const row = (task, near) => ({
    href: panel({ task: task.id }),
    current: place.task === task.id,
    cells: [
      icon(statusOf(run, task)),
      h("b", name(task.id, near.map((each) => each.id))),
      h("span.quiet", name(task.worker ?? "", near.map((each) => each.worker ?? ""))),
      h("span.summary", { class: task.error && "error" }, failedCalls(task), summaryOf(task, near)),
      figures.map(([, [, read, format]]) => h("span.figure", format(read(run, task), task))),
    ],
  });
  const head = ["", "Task", "Worker", "Objective, or what went wrong", ...figures.map(sorter)];
  const costs = `${once(run, "cost width", () => costWidth(run))}ch`;
  const columns = `16px minmax(110px, 2fr) minmax(60px, 1fr) minmax(80px, 4fr) 64px 52px 64px ${costs}`;
  const narrow = `16px minmax(0, 1fr) 62px 46px 56px ${costs}`;
  const areas = ["a b b b b b", ". d d d d d", ". c e f g h"];
  return [
    h(".tools", search(place, "Filter tasks"), choices(place, "status", counts)),
    list({ name: key, label: "Tasks", items, head, row, columns, narrow, areas }),
  ];
}

/** The cheapest task has the most digits, and cut short it would read as free. */
function costWidth(run) {
  const least = outline(run).reduce((least, task) => (task.usd > 0 ? Math.min(least, task.usd) : least), 1);
  return Math.max(9, 5 - Math.floor(Math.log10(least)));
}

function failedCalls(task) {
  const said = callTrouble([task]);
  return said && h("em", said);
}

/** What a task is filed under. A fan-out or a team that failed only through its own tasks is not one more failure. */
const kindsOf = (run, task) => [
  task.failed_inside ? "with failed subtasks" : statusOf(run, task),
  ...(task.failed_calls || task.refused_calls ? ["with failed calls"] : []),
];

function countKinds(run) {
  const counts = {};
  for (const task of outline(run)) for (const kind of kindsOf(run, task)) counts[kind] = (counts[kind] ?? 0) + 1;
  return counts;
}

function chosen(run, place) {
  const wanted = (task) =>
    (!place.status || kindsOf(run, task).includes(place.status)) &&
    matching(place, task.id, task.worker, task.title, task.error);
  const read = Object.hasOwn(FIGURES, place.sort) && FIGURES[place.sort][1];
  const tasks = outline(run).filter(wanted);
  return read ? tasks.sort((a, b) => (read(run, b) ?? 0) - (read(run, a) ?? 0)) : tasks;
}
