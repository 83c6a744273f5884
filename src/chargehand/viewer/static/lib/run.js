// One run as the page knows it: a table of tasks that the server's changes are merged into.

import { load, server } from "./data.js";
import { grouped } from "./folding.js";
import { counted } from "./format.js";

// A summary reads the whole run. While that is running, one is at most so old: 10 s for 10,000 tasks.
const SUMMARY_MS_PER_TASK = 1;

const stillServes = (summary, now, head) =>
  summary.stamp === now.stamp ||
  (head.status === "running" && summary.standing === now.standing && performance.now() < summary.until);

const CHANGES = {
  params: (last) => ({ since: last?.cursor ?? "" }),
  merge(last, { cursor, whole, rows, head }) {
    const tasks = whole ? new Map() : last.tasks;
    for (const row of rows) tasks.set(row.id, row);
    const made = whole || rows.length ? new Map() : last.made;
    // The draft stands in for the answer while that is being fetched.
    if (head.status === "succeeded" && !whole) head.draft ??= last.head.draft;
    const standing = `${head.status} ${head.open} ${head.dead_count > 0} ${head.instance}`;
    const stamp = `${cursor} ${standing}`;
    const now = { stamp, standing, until: performance.now() + tasks.size * SUMMARY_MS_PER_TASK };
    const summary = !whole && stillServes(last.summary, now, head) ? last.summary : now;
    return { cursor, tasks, made, head, id: head.id, stamp, summary };
  },
};

export const loadRun = (id) => load("run", { run: id }, server.tick, CHANGES);

/** Loads an endpoint about the run or, with `params`, about one part of it. It is loaded again as the run changes. */
export const about = (run, name, params = null) =>
  load(name, { run: run.id, ...params }, params ? run.stamp : run.summary.stamp);

/** Calls `make`, and keeps its value until the run's tasks change. */
export function once(run, key, make) {
  if (!run.made.has(key)) run.made.set(key, make());
  return run.made.get(key);
}

export function children(run, id) {
  const all = () =>
    grouped(
      [...run.tasks.values()].filter((task) => task.id !== ""),
      (task) => task.parent ?? "",
    );
  return once(run, "children", all).get(id) ?? [];
}

/** Every task below the run, each after its parent. */
export function outline(run) {
  const below = (id) => children(run, id).flatMap((task) => [task, ...below(task.id)]);
  return once(run, "outline", () => below(""));
}

export function lineage(run, id) {
  const task = id ? run.tasks.get(id) : null;
  return task ? [...lineage(run, task.parent), task] : [];
}

/** In a run that nothing drives, nothing is running. */
export const statusOf = (run, task) =>
  task.status === "running" && run.head.status === "waiting" ? "waiting" : task.status;

/** Counts tasks by status. `absent` counts tasks with no row, such as the items that a fan-out has yet to make. */
export function tally(run, tasks, absent = {}) {
  const counts = { ...absent };
  for (const task of tasks) counts[statusOf(run, task)] = (counts[statusOf(run, task)] ?? 0) + 1;
  return counts;
}

/** Counts the tasks' calls that failed or were refused, in words. It is "" if there are none. */
export function callTrouble(tasks) {
  const phrase = (kind) => {
    const count = tasks.reduce((sum, task) => sum + (task[`${kind}_calls`] ?? 0), 0);
    return count > 0 && counted(count, `${kind} call`);
  };
  return ["failed", "refused"].map(phrase).filter(Boolean).join(", ");
}

export const nameOf = (task) =>
  task.parent && task.id[task.parent.length] === "/" ? task.id.slice(task.parent.length + 1) : task.id;

export function secondsOf(run, task) {
  return task.start == null ? null : (task.end ?? run.head.now) - task.start;
}
