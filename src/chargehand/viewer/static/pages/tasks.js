// Every task of the run, to filter and sort.

import { h } from "../lib/dom.js";
import { dollars, duration, number } from "../lib/format.js";
import { here, panel } from "../lib/route.js";
import { once, outline, secondsOf, statusOf, tally } from "../lib/run.js";
import { icon } from "../parts/basics.js";
import { choices, matching, search } from "../parts/filters.js";
import { list } from "../parts/list.js";

const FIGURES = {
  attempts: ["Attempts", (run, task) => task.attempts, number],
  time: ["Time", secondsOf, duration],
  tokens: ["Tokens", (run, task) => task.tokens, number],
  cost: ["Cost", (run, task) => task.usd, dollars],
};

export function tasksTab(run, place) {
  const name = JSON.stringify([run.id, place.status, place.q, place.sort]);
  const items = once(run, `${name} ${run.head.status}`, () => chosen(run, place));
  const counts = once(run, `counts ${run.head.status}`, () => tally(run, outline(run)));
  const figures = Object.entries(FIGURES);
  const sorter = ([key, [label]]) =>
    h(
      "a.figure",
      { href: here({ sort: place.sort === key ? null : key }), title: "Sort, most first" },
      label,
      place.sort === key && " ↓",
    );
  const row = (task) => ({
    href: panel({ task: task.id }),
    current: place.task === task.id,
    cells: [
      icon(statusOf(run, task)),
      h("b", task.id),
      h("span.quiet", task.worker),
      h("span", { class: task.error && "error" }, task.error || task.title),
      figures.map(([, [, read, format]]) => h("span.figure", format(read(run, task)))),
    ],
  });
  const head = ["", "Task", "Worker", "Objective, or what went wrong", ...figures.map(sorter)];
  const columns = "16px minmax(80px, 180px) minmax(60px, 110px) minmax(80px, 1fr) 70px 60px 70px 64px";
  return [
    h(".tools", search(place, "Filter tasks"), choices(place, "status", counts)),
    list({ name, label: "Tasks", items, head, row, columns }),
  ];
}

function chosen(run, place) {
  const wanted = (task) =>
    (!place.status || statusOf(run, task) === place.status) &&
    matching(place, task.id, task.worker, task.title, task.error);
  const read = Object.hasOwn(FIGURES, place.sort) && FIGURES[place.sort][1];
  const tasks = outline(run).filter(wanted);
  return read ? tasks.sort((a, b) => (read(run, b) ?? 0) - (read(run, a) ?? 0)) : tasks;
}
