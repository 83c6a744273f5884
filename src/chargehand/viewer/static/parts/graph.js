// One team's plan as a graph. A fan-out, a nested team or a group of similar tasks is one node.

import { h } from "../lib/dom.js";
import { folded } from "../lib/folding.js";
import { counted, duration, number } from "../lib/format.js";
import { layout, NODE } from "../lib/layout.js";
import { panel } from "../lib/route.js";
import { callTrouble, children, nameOf, once, secondsOf, statusOf, tally } from "../lib/run.js";
import { icon, meter, name } from "./basics.js";

const WORST_FIRST = ["running", "waiting", "failed", "cancelled", "pending", "skipped", "succeeded"];
const SMALLEST_SCALE = 0.75;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
let inSight = null;

export const nodesOf = (run, team) => once(run, `nodes ${team}`, () => folded(children(run, team)));

export function graph(run, team, place, critical) {
  if (!children(run, team).length) return h("p.empty", "There is no plan.");
  const { boxes, edges, loops, width, height } = once(run, `layout ${team}`, () => layout(nodesOf(run, team)));
  const homes = once(
    run,
    `homes ${team}`,
    () => new Map(boxes.flatMap(({ node }) => node.tasks.map((task) => [task.id, node]))),
  );
  const chain = [...new Set([...critical].map((id) => homes.get(id)))].filter(Boolean);
  const isHot = (edge) => chain.includes(edge.from) && chain[chain.indexOf(edge.from) + 1] === edge.to;
  const lines = [...edges]
    .sort((a, b) => isHot(a) - isHot(b))
    .map((edge) => {
      const looks = [isHot(edge) && "critical", isConditional(edge) && "conditional"];
      return h("path", { d: edge.path, class: looks.filter(Boolean).join(" ") });
    });
  const ways = loops.map((loop) => h("path.loop", { d: loop.path }));
  const names = boxes.map((box) => nameOf(box.node.tasks[0]));
  const fit = (element) => {
    element.firstChild.style.zoom = Math.max(SMALLEST_SCALE, Math.min(1, (element.clientWidth - 44) / width));
    const chosen = element.querySelector("[aria-current]");
    if (chosen !== inSight) chosen?.scrollIntoView({ block: "nearest", inline: "nearest" });
    inSight = chosen;
  };
  return h(
    ".graph",
    { key: team, role: "group", "aria-label": "The plan", onkeydown: move, after: fit },
    h(
      ".canvas",
      { style: { width: `${width}px`, height: `${height}px` } },
      h("svg.edges", { width, height, "aria-hidden": "true" }, lines, ways),
      boxes.map((box) => node(run, box, place, team, names)),
      loops.map(repeat),
    ),
  );
}

const isConditional = ({ from, to }) => to.tasks.every((task) => task.when?.source === from.id);

function repeat({ task: { id, loop }, left, right, y }) {
  const style = { left: `${(left + right) / 2}px`, top: `${y}px`, "max-width": `${right - left + 40}px` };
  const said = `round ${loop.round} of ${loop.max} · until ${loop.until}`;
  return h("a.repeat", { key: id, href: panel({ task: id }), title: said, style }, said);
}

function node(run, { node: { id, tasks }, x, middle }, place, team, names) {
  const [task] = tasks;
  const isGroup = tasks.length > 1;
  const members = isGroup ? tasks : children(run, task.id).filter((each) => each.role === "work");
  const counts = once(run, `tally ${run.head.status} ${team} ${id}`, () =>
    tally(run, members, isGroup ? {} : task.absent),
  );
  const stacked = isGroup || task.kind === "fan" || task.kind === "team";
  const status = isGroup ? WORST_FIRST.find((each) => counts[each]) : statusOf(run, task);
  const helpers = stacked ? 0 : members.length;
  const workers = [...new Set(tasks.map((each) => each.worker))];
  const size = counted(
    Object.values(counts).reduce((sum, each) => sum + each, 0),
    task.kind === "fan" && !isGroup ? "item" : "task",
  );
  const props = {
    key: id,
    href: panel(isGroup ? { group: id, team: team || null } : { task: id }),
    class: [status, `layer-${isGroup ? "worker" : task.layer}`, stacked && "stacked"].filter(Boolean).join(" "),
    "aria-current": (isGroup ? place.group : place.task) === id && "true",
    title: isGroup ? null : task.error || task.title,
    style: {
      left: `${x}px`,
      top: `${middle - NODE.height / 2}px`,
      width: `${NODE.width}px`,
      height: `${NODE.height}px`,
    },
  };
  const failedCalls = once(run, `failed calls ${team} ${id}`, () => callTrouble(stacked ? members : tasks));
  const retried = !isGroup && task.attempts > 1;
  const trouble = retried ? `${task.attempts} attempts` : failedCalls;
  const seconds = isGroup ? null : secondsOf(run, task);
  return h(
    "a.node",
    props,
    h(
      ".name",
      icon(status),
      h("b", isGroup ? size : name(nameOf(task), names)),
      seconds != null && h("small", duration(seconds)),
    ),
    !isGroup && task.when && h(".when", { title: `when ${task.when.text}` }, `when ${task.when.text}`),
    h(
      ".what",
      { class: !isGroup && task.error && "error" },
      isGroup ? range(tasks) : task.error || (task.reason ? "Not needed" : task.title),
    ),
    stacked && meter(counts),
    h(
      ".who",
      h("span", workers.length > 1 ? counted(workers.length, "worker") : workers[0]),
      trouble && h("em", trouble),
      !trouble && !isGroup && task.round > 1 && h("small", `${task.round} rounds`),
      helpers > 0 && h("small", `asked for help${helpers > 1 ? ` ×${helpers}` : ""}`),
      !isGroup &&
        !helpers &&
        (stacked
          ? h("small", size)
          : task.tokens > 0 && task.attempts < 2 && !(task.round > 1) && !trouble && h("small", `${number(task.tokens)} tokens`)),
    ),
  );
}

function range(tasks) {
  const events = [...new Set(tasks.map((task) => task.trigger))];
  return events.every(Boolean) ? `On ${events.join(", ")}` : `${nameOf(tasks[0])} to ${nameOf(tasks.at(-1))}`;
}

function move(event) {
  if (!Object.hasOwn(DIRECTIONS, event.key) || !event.target.matches(".node") || event.altKey || event.metaKey) return;
  const [across, down] = DIRECTIONS[event.key];
  const ahead = [...event.currentTarget.querySelectorAll(".node")]
    .map((other) => ({
      other,
      x: other.offsetLeft - event.target.offsetLeft,
      y: other.offsetTop - event.target.offsetTop,
    }))
    .filter(({ x, y }) => (across ? x * across > 0 : x === 0 && y * down > 0))
    .sort((a, b) => Math.abs(a.x) - Math.abs(b.x) || Math.abs(a.y) - Math.abs(b.y));
  event.preventDefault();
  ahead[0]?.other.focus();
}
