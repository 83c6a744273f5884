// The four layers of a run side by side, and the diagnosis in words.

import { h } from "../lib/dom.js";
import { counted, duration, number, visible } from "../lib/format.js";
import { link, panel } from "../lib/route.js";
import { about, lineage } from "../lib/run.js";
import { badge, ticked } from "./basics.js";

// For each layer: its name, the noun that is counted, and the text for a count of zero.
const LAYERS = {
  planning: ["Planning", "attempt", "No model planned"],
  worker: ["Workers", "attempt", "None has started"],
  tool: ["Tools", "call", "None was called"],
  synthesis: ["Synthesis", "attempt", "No model wrote an answer"],
};
const FINDINGS = { fault: "Fault", evidence: "Answer", delay: "Time", cost: "Cost", split: "Plan" };
const paths = new WeakMap();

/** The tasks on the critical path, with the teams and fan-outs that they are in. */
export function criticalTasks(run) {
  const ids = about(run, "diagnosis")?.critical;
  if (!ids) return new Set();
  if (!paths.has(ids)) paths.set(ids, new Set(ids.flatMap((id) => lineage(run, id)).map((task) => task.id)));
  return paths.get(ids);
}

export function legend(layers, ...more) {
  const key = (look, label) => h("span", h("i", { class: look }), label);
  const keys = layers.map((layer) => key(`layer-${layer}`, LAYERS[layer][0]));
  return h(
    ".legend",
    keys,
    more.map((each) => key(...each)),
    key("critical", "Critical path"),
  );
}

export function layerCards(run, { layers, findings }) {
  return h(
    ".layers",
    Object.keys(LAYERS).map((name) =>
      layerCard(
        run,
        name,
        layers[name],
        findings.filter((each) => each.layer === name),
      ),
    ),
  );
}

function layerCard(run, name, layer, findings) {
  const [label, unit, none] = LAYERS[name];
  const fault = findings.find((each) => each.kind === "fault");
  const problems = [
    ...layer.problems,
    ...findings
      .filter((each) => each.kind === "split")
      .slice(0, 1)
      .map((each) => ["The split wasted work", each.task ?? layer.task]),
  ];
  const [status, verdict] = verdictOn(run, layer, fault, problems);
  const task = fault?.task ?? problems[0]?.[1] ?? (["planning", "synthesis"].includes(name) ? layer.task : null);
  const figures = [
    counted(layer.count, unit),
    duration(layer.seconds),
    layer.tokens > 0 && `${number(layer.tokens)} tokens`,
  ];
  return h(
    "a.layer",
    {
      key: name,
      class: `layer-${name} ${status}`,
      href: task == null ? link("timeline", { run: run.id }) : panel({ task }),
    },
    h("header", h("b", label), badge(status, verdict)),
    h(
      "p",
      problems.map(([said]) => said).join(", ") ||
        (layer.count ? "Nothing failed" : fault ? "It failed before any attempt" : none),
    ),
    h("small", layer.count ? figures.filter(Boolean).join(" · ") : "–"),
  );
}

function verdictOn(run, layer, fault, problems) {
  if (fault && run.head.status !== "succeeded") return ["failed", "first fault"];
  if (fault || problems.length) return ["partial", fault ? "first fault" : "had trouble"];
  if (layer.running) return [run.head.status === "running" ? "running" : "waiting", run.head.status];
  return layer.count ? ["succeeded", "clean"] : ["pending", run.head.ended ? "unused" : "none so far"];
}

export function findingList({ findings }) {
  if (!findings.length) return h("p.quiet", "Nothing has gone wrong, and nothing stands out for its time or its cost.");
  const item = ({ kind, message, task }) =>
    h(
      "li",
      h("b", { class: kind === "fault" && "error" }, FINDINGS[kind] ?? kind),
      h("p", ticked(visible(message)), " ", task && h("a", { href: panel({ task }) }, `Open ${task}`)),
    );
  return h("ul.findings", findings.map(item));
}
