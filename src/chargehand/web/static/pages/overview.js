// The first page of a run: which layer was at fault, why, the plan and the answer.

import { h } from "../lib/dom.js";
import { about } from "../lib/run.js";
import { card, loaded } from "../parts/basics.js";
import { graph } from "../parts/graph.js";
import { criticalTasks, findingList, layerCards, legend } from "../parts/layers.js";
import { waitingFor } from "../parts/requests.js";
import { answerBody } from "./answer.js";

export function overviewTab(run, place) {
  const { head } = run;
  const diagnosis = about(run, "diagnosis");
  const waits = head.open > 0 || head.next || head.reasons.length > 0;
  return [
    waits && h("section.card", { key: "waits" }, h("h2", "Waiting for"), waitingFor(head)),
    loaded(diagnosis, (found) => layerCards(run, found)),
    h(
      ".pair",
      card("Diagnosis", loaded(diagnosis, findingList)),
      card(
        head.ended ? "Answer" : "So far",
        h(
          ".excerpt",
          loaded(about(run, "answer"), (answer) => answerBody(run, answer)),
        ),
      ),
    ),
    h(
      "section.card.stage",
      h(".tools", h("h2", "Plan"), legend(["planning", "worker", "synthesis"])),
      graph(run, "", place, criticalTasks(run)),
    ),
  ];
}
