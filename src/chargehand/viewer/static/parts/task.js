// All about one task, or the members of a group, in the side panel.

import { h } from "../lib/dom.js";
import { counted, dollars, duration, number, visible, words } from "../lib/format.js";
import { link, panel } from "../lib/route.js";
import { about, children, secondsOf, statusOf } from "../lib/run.js";
import { retryButton } from "./acting.js";
import { badge, facts, icon, loaded, text } from "./basics.js";
import { output, quotes } from "./citations.js";
import { nodesOf } from "./graph.js";
import { list } from "./list.js";
import { side } from "./side.js";
import { attempts } from "./transcript.js";

const MOST_LINKS = 12;

export function taskPanel(run, id) {
  const task = run.tasks.get(id);
  if (!task) return side(id, id, h("p.problem", "The run has no such task. A restart may have removed it."));
  const below = children(run, id);
  const links = (ids) => ids?.length > 0 && [ids.slice(0, MOST_LINKS).map(taskLink), ids.length > MOST_LINKS && "…"];
  const dead = ["failed", "cancelled"].includes(task.status) && !task.replaced_by && task.trigger !== "help";
  return side(
    `task ${id}`,
    [id || "The run", badge(statusOf(run, task))],
    facts([
      ["Worker", task.worker],
      ["Time", task.start != null && duration(secondsOf(run, task))],
      ["Attempts", task.attempts && number(task.attempts)],
      ["Tokens", task.tokens && number(task.tokens)],
      ["Cost", task.usd && dollars(task.usd)],
      [task.trigger === "help" ? "Asked by" : "Part of", links(task.parent && [task.parent])],
      ["Set off by", task.trigger !== "help" && links(task.source && [task.source])],
      ["After", links(task.after)],
      ["Replaced by", links(task.replaced_by && [task.replaced_by])],
    ]),
    h(
      ".actions",
      task.kind === "team" && h("a.button", { href: link("plan", { run: run.id, team: id || null }) }, "Open its plan"),
      dead && retryButton(run.id, id),
    ),
    loaded(about(run, "task", { task: id }), (detail) =>
      details(detail, statusOf(run, task), below.length > 0 && members(run, id, below)),
    ),
  );
}

export function groupPanel(run, team, id) {
  const tasks = nodesOf(run, team).find((node) => node.id === id)?.tasks ?? [];
  return side(`group ${id}`, counted(tasks.length, "task"), members(run, `group ${id}`, tasks));
}

const taskLink = (task) => h("a.tag", { href: panel({ task }) }, task);

function details(detail, status, below) {
  const field = ([name, value]) => h("div", h("dt", words(name)), h("dd", visible(value)));
  return [
    detail.failure && h("p.problem", h("b", `${words(detail.failure.kind)}: `), visible(detail.failure.message)),
    detail.marks.map((mark) => h("p.reason", visible(mark))),
    h("h3", "Packet"),
    h("dl.packet", Object.entries(detail.packet).map(field)),
    detail.output && [h("h3", "Output"), output(detail.output)],
    detail.output?.cited > 0 && [h("h3", "Evidence"), quotes(detail.output)],
    below && [h("h3", "Its tasks"), below],
    detail.attempts.length > 0 && [h("h3", "Transcript"), attempts(detail.attempts, status)],
  ];
}

function members(run, name, items) {
  const row = (task) => ({
    href: panel({ task: task.id }),
    cells: [
      icon(statusOf(run, task)),
      h("b", task.id),
      h("span.quiet", task.error || task.title),
      h("span.figure", duration(secondsOf(run, task))),
    ],
  });
  return list({
    name: `${run.id} in ${name}`,
    label: "Its tasks",
    items,
    row,
    columns: "16px minmax(0, 2fr) minmax(0, 3fr) 56px",
  });
}
