// All about one task, or the members of a group, in the side panel.

import { h } from "../lib/dom.js";
import { cost, counted, duration, number } from "../lib/format.js";
import { link, panel } from "../lib/route.js";
import { children, lineage, secondsOf, statusOf } from "../lib/run.js";
import { retryButton } from "./acting.js";
import { badge, facts, icon, name, summaryOf } from "./basics.js";
import { taskDetails } from "./details.js";
import { nodesOf } from "./graph.js";
import { list } from "./list.js";
import { side } from "./side.js";

const MOST_LINKS = 12;

export function taskPanel(run, id) {
  const task = run.tasks.get(id);
  if (!task) return side(id, id, h("p.problem", "The run has no such task. A restart may have removed it."));
  const below = children(run, id);
  const links = (ids) => ids?.length > 0 && [ids.slice(0, MOST_LINKS).map(taskLink), ids.length > MOST_LINKS && "…"];
  const dead = ["failed", "cancelled"].includes(task.status) && !task.replaced_by && task.trigger !== "help";
  const retried = ["", ...lineage(run, id).map((each) => each.id)].some((each) => run.head.retried.includes(each));
  return side(
    `task ${id}`,
    [id || "The run", badge(statusOf(run, task))],
    facts([
      ["Worker", task.worker],
      ["Time", task.start != null && duration(secondsOf(run, task))],
      ["Rounds", task.round > 1 && number(task.round)],
      ["Attempts", task.attempts && number(task.attempts)],
      ["Tokens", task.tokens && number(task.tokens)],
      ["Cost", (task.usd || task.unpriced) && cost(task)],
      [task.trigger === "help" ? "Asked by" : "Part of", links(task.parent && [task.parent])],
      ["Set off by", task.trigger !== "help" && links(task.source && [task.source])],
      ["After", links(task.after)],
      ["Replaced by", links(task.replaced_by && [task.replaced_by])],
    ]),
    h(
      ".actions",
      task.kind === "team" && h("a.button", { href: link("plan", { run: run.id, team: id || null }) }, "Open its plan"),
      dead && (retried ? h("p.recorded", "A retry is recorded.") : !run.head.stopping && retryButton(run.head, id)),
    ),
    taskDetails(run, task, below.length > 0 && members(run, id, below)),
  );
}

export function groupPanel(run, team, id) {
  const tasks = nodesOf(run, team).find((node) => node.id === id)?.tasks ?? [];
  return side(`group ${id}`, counted(tasks.length, "task"), members(run, `group ${id}`, tasks));
}

const taskLink = (task) => h("a.tag", { href: panel({ task }) }, task);

function members(run, key, items) {
  const row = (task, near) => ({
    href: panel({ task: task.id }),
    cells: [
      icon(statusOf(run, task)),
      h("b", name(task.id, near.map((each) => each.id))),
      h("span.summary.quiet", summaryOf(task, near)),
      h("span.figure", duration(secondsOf(run, task))),
    ],
  });
  return list({
    name: `${run.id} in ${key}`,
    label: "Its tasks",
    items,
    row,
    columns: "16px minmax(0, 2fr) minmax(0, 3fr) 56px",
  });
}
