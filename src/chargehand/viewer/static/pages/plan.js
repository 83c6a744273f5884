// The plan of the run, or of a team inside it.

import { h } from "../lib/dom.js";
import { link } from "../lib/route.js";
import { lineage, nameOf } from "../lib/run.js";
import { graph } from "../parts/graph.js";
import { criticalTasks, legend } from "../parts/layers.js";

export function planTab(run, place) {
  const team =
    place.team ??
    (lineage(run, place.task)
      .slice(0, -1)
      .findLast((task) => task.kind === "team")?.id ||
      "");
  const crumb = (id, name) =>
    h("a", { href: link("plan", { run: run.id, team: id }), "aria-current": id === team && "true" }, name);
  const crumbs = [
    crumb("", run.head.team),
    lineage(run, team).map((task) => [h("span.quiet", "/"), crumb(task.id, nameOf(task))]),
  ];
  return [
    h(".tools", h("nav.crumbs", { "aria-label": "Teams" }, crumbs), legend(["planning", "worker", "synthesis"])),
    h("section.card.stage", graph(run, team, place, criticalTasks(run))),
  ];
}
