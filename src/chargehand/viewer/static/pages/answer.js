// The run's output, with the quotes that it rests on and the reasons to doubt it.

import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { panel } from "../lib/route.js";
import { about } from "../lib/run.js";
import { card, loaded, text, ticked } from "../parts/basics.js";
import { output, quotes } from "../parts/citations.js";

export function answerBody(run, answer) {
  return [
    answer.output
      ? output(answer.output)
      : h("p.quiet", run.head.ended ? "There is no answer." : "There is no answer yet."),
    answer.failure &&
      h("p.problem", h("b", run.head.status === "partial" ? "Missing: " : "Cause: "), visible(answer.failure)),
    answer.warnings.map((warning) => h("p.reason", ticked(visible(warning)))),
  ];
}

export function answerTab(run) {
  const side = ([task, said]) => [h("a.tag", { href: panel({ task }) }, task), text(said)];
  const draw = (answer) =>
    h(
      ".column",
      card(run.head.ended ? "Answer" : "So far", answerBody(run, answer)),
      answer.output?.cited > 0 && card("Checked quotes", quotes(answer.output)),
      answer.conflicts.map(({ about: topic, answers }) =>
        card("Results disagree", h("p", visible(topic)), answers.map(side)),
      ),
    );
  return loaded(about(run, "answer"), draw);
}
