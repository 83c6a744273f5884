// The critical path, and the legend of the layers' colours.

import { h } from "../lib/dom.js";
import { about, lineage } from "../lib/run.js";
import { LAYERS } from "./diagnosis.js";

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
