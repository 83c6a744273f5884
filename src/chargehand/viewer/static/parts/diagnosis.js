// The four layers of a run side by side, all that went wrong in each, and the diagnosis in words.

import { h } from "../lib/dom.js";
import { capital, counted, duration, number, visible } from "../lib/format.js";
import { link, panel } from "../lib/route.js";
import { about } from "../lib/run.js";
import { badge, loaded, ticked } from "./basics.js";
import { side } from "./side.js";

// For each layer: its name, the noun that is counted, and the text for a count of zero.
export const LAYERS = {
  planning: ["Planning", "attempt", "No model planned"],
  worker: ["Workers", "attempt", "None has started"],
  tool: ["Tools", "call", "None was called"],
  synthesis: ["Synthesis", "attempt", "No model wrote an answer"],
};
const FINDINGS = { fault: "Fault", evidence: "Answer", delay: "Time", cost: "Cost", split: "Plan" };
const PAGE = 100;

export function layerCards(run, { layers, findings, fault_step: step }) {
  return h(
    ".layers",
    Object.keys(LAYERS).map((name) =>
      layerCard(
        run,
        name,
        layers[name],
        findings.filter((each) => each.layer === name),
        step,
      ),
    ),
  );
}

function layerCard(run, name, layer, findings, faultStep) {
  const [label, unit, none] = LAYERS[name];
  const fault = findings.find((each) => each.kind === "fault");
  const declined = name === "synthesis" && run.head.declined;
  const problems = [
    ...layer.problems,
    ...findings
      .filter((each) => each.kind === "split")
      .slice(0, 1)
      .map((each) => ["the split wasted work", each.task ?? layer.task]),
  ];
  const [status, verdict] = verdictOn(run, layer, fault, problems, declined);
  const task = fault?.task ?? problems[0]?.[1] ?? (["planning", "synthesis"].includes(name) ? layer.task : null);
  const [first] = layer.incidents;
  const step = fault ? faultStep : first?.step;
  const several = layer.incidents.some((each) => each.task !== task);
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
      href: task == null ? link("timeline", { run: run.id }) : panel(several ? { layer: name } : { task, step }),
    },
    h("header", h("b", label), badge(status, verdict)),
    h(
      "p",
      (problems.length > 0 && ticked(visible(capital(problems.map(([said]) => said).join("; "))))) ||
        (declined && "The sources don't settle the question") ||
        (layer.count ? "Nothing failed" : none),
    ),
    h("small", layer.count ? figures.filter(Boolean).join(" · ") : "–"),
  );
}

function verdictOn(run, layer, fault, problems, declined) {
  if (fault && run.head.status !== "succeeded") return ["failed", "first fault"];
  if (fault || problems.length) return ["partial", fault ? "first fault" : "had trouble"];
  if (declined) return ["partial", "declined"];
  if (layer.running) return [run.head.status === "running" ? "running" : "waiting", run.head.status];
  return layer.count ? ["succeeded", "clean"] : ["pending", run.head.ended ? "unused" : "none so far"];
}

export function findingList({ findings, fault_step: step }) {
  if (!findings.length) return h("p.quiet", "No fault was found, and nothing stands out for its time or its cost.");
  const item = ({ kind, message, task }) =>
    h(
      "li",
      h("b", { class: kind === "fault" && "error" }, FINDINGS[kind] ?? kind),
      h("p", ticked(visible(message)), " ", task && h("a", { href: panel({ task, step: kind === "fault" ? step : null }) }, `Open task ${task}`)),
    );
  return h("ul.findings", findings.map(item));
}

/** Lists every incident of one layer. Each opens its task at the step that went wrong. */
export function layerPanel(run, name, shown = PAGE) {
  if (!Object.hasOwn(LAYERS, name)) return null;
  const item = ({ task, kind, message, step }) =>
    h(
      "li",
      h(
        "a.incident",
        { href: panel({ task, step }) },
        h("b", task || "The run"),
        badge(kind.startsWith("failed") ? "failed" : "partial", kind),
        h("span", ticked(visible(message))),
      ),
    );
  const draw = ({ layers: { [name]: layer } }) => [
    h("p", ticked(visible(layer.problems.map(([said]) => said).join("; ") || "Nothing failed."))),
    h("ul.incidents", layer.incidents.slice(0, shown).map(item)),
    shown < layer.incidents.length
      ? h("a.button", { href: panel({ layer: name, shown: Number(shown) + 4 * PAGE }) }, "Show more")
      : layer.incident_count > layer.incidents.length &&
        h(
          "p.quiet",
          `And ${number(layer.incident_count - layer.incidents.length)} more, which are in `,
          h("a", { href: link("tasks", { run: run.id }) }, "Tasks"),
          ".",
        ),
  ];
  return side(`layer ${name}`, LAYERS[name][0], loaded(about(run, "diagnosis"), draw));
}
