// The first page of a run: which layer was at fault, why, the plan and the answer.

import { h } from "../lib/dom.js";
import { about } from "../lib/run.js";
import { clearButton } from "../parts/acting.js";
import { card, loaded } from "../parts/basics.js";
import { findingList, layerCards } from "../parts/diagnosis.js";
import { graph } from "../parts/graph.js";
import { criticalTasks, legend } from "../parts/layers.js";
import { nextSteps, requestList } from "../parts/requests.js";
import { pendingToolsRemark } from "../parts/tools.js";
import { answerBody, answerTitle, attachedCard } from "./answer.js";
import { changesCard } from "./changes.js";

export function overviewTab(run, place) {
  const { head } = run;
  const diagnosis = about(run, "diagnosis");
  const requests = requestList("overview", head);
  const waits = requests.length > 0 || head.next || head.reasons.length > 0 || head.recorded?.length > 0;
  return [
    waits && h("section.card", { key: "waits" }, h("h2.titled", "Waiting for", clearButton()), requests, nextSteps(head)),
    pendingToolsRemark(run),
    loaded(diagnosis, (found) => layerCards(run, found)),
    changesCard(run),
    h(
      ".pair",
      card("Diagnosis", loaded(diagnosis, findingList)),
      card(
        answerTitle(head),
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
    attachedCard(about(run, "answer")),
  ];
}
