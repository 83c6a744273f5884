// Turns one team's tasks into a graph that is small enough to read, however many there are.

import { depths } from "./layout.js";

const MOST_IN_A_COLUMN = 8;
const MOST_COLUMNS = 24;

/** Each node has an `id`, the ids that it comes `after`, and the `tasks` that it stands for. */
export function folded(tasks) {
  // What subscribers do is no part of the plan, so it has no edges.
  const apart = [
    ...grouped(
      tasks.filter((task) => task.background),
      (task) => task.worker,
    ),
  ];
  const beside = apart.map(([worker, some]) => ({
    id: some.length > 1 ? `beside: ${worker}` : some[0].id,
    tasks: some,
    after: [],
  }));
  const planned = tasks.filter((task) => !task.background);
  if (tasks.every((task) => task.background)) return groupSimilar(linked(tasks));
  return [...groupSimilar(linked(planned)), ...beside];
}

function groupSimilar(nodes) {
  const depth = depths(nodes);
  const deepest = [...depth.values()].reduce((most, each) => Math.max(most, each), 0);
  const band = Math.ceil((deepest + 1) / MOST_COLUMNS);
  const home = new Map();
  for (const [column, members] of grouped(nodes, (node) => Math.floor(depth.get(node.id) / band))) {
    const byWorker = grouped(members, (node) => node.tasks[0].worker);
    // Workers of several columns may depend on each other both ways, so a band stays whole.
    const apart = band === 1 && byWorker.size <= MOST_IN_A_COLUMN;
    const few = band === 1 && members.length <= MOST_IN_A_COLUMN;
    for (const [worker, group] of apart ? byWorker : [["", members]]) {
      for (const node of group) home.set(node.id, few || group.length === 1 ? node.id : `${column}: ${worker}`);
    }
  }
  return [...grouped(nodes, (node) => home.get(node.id))].map(([id, members]) => ({
    id,
    tasks: members.map((node) => node.tasks[0]),
    after: [...new Set(members.flatMap((node) => node.after.map((each) => home.get(each))))].filter(
      (each) => each !== id,
    ),
  }));
}

export function grouped(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

/**
 * The supervisor's own tasks declare no order. Each is drawn after the tasks that nothing else follows,
 * and a plan is drawn before the tasks that it added.
 */
function linked(tasks) {
  const place = new Map(tasks.map((task, index) => [task.id, index]));
  const ends = new Set();
  let decider = null;
  let merged = [];
  return tasks.map((task, index) => {
    let after = (task.after ?? []).filter((id) => place.has(id));
    if (task.role === "work") {
      if (decider && after.every((id) => place.get(id) < place.get(decider))) after = [decider];
    } else if (task.role === "merge") {
      if (tasks[index - 1]?.role !== "merge") merged = [...ends];
      after = after.filter((id) => tasks[place.get(id)].role === "merge");
      if (!after.length) after = merged;
    } else {
      const needed = new Set(
        tasks
          .slice(0, index)
          .flatMap((each) => each.after ?? [])
          .filter((id) => ends.has(id)),
      );
      const loose = [...ends].filter((id) => !needed.has(id));
      after = loose.length ? loose : [...ends];
      if (task.role !== "answer") decider = task.id;
      ends.clear();
    }
    for (const id of after) ends.delete(id);
    ends.add(task.id);
    return { id: task.id, after, tasks: [task] };
  });
}
