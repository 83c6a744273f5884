// The run's output, with the quotes that it rests on and the reasons to doubt it.

import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { amend, panel } from "../lib/route.js";
import { about } from "../lib/run.js";
import { card, loaded, text, ticked } from "../parts/basics.js";
import { output, quotes } from "../parts/citations.js";
import { pictures } from "../parts/images.js";

export const answerTitle = (head) => (head.declined ? "Declined" : head.ended ? "Answer" : "So far");

/** The reasons to doubt an answer come first, since a long one would push them out of sight. */
export function answerBody(run, answer, asText = false) {
  const { draft, ended, status } = run.head;
  if (draft && !(ended && answer.output)) return h(".draft", { "aria-busy": String(!ended) }, output(draft));
  const cause = h("b", status === "partial" ? "Missing: " : "Cause: ");
  return [
    answer.declined
      ? h("p.reason", h("b", "No answer was given. "), "The sources that were read don't settle the question.")
      : answer.failure && h("p.problem", cause, ticked(visible(answer.failure))),
    answer.warnings.map((warning) => h("p.reason", ticked(visible(warning)))),
    !answer.output && h("p.quiet", ended ? "There is no answer." : "There is no answer yet."),
    answer.output && (asText ? text(answer.output.text) : output(answer.output)),
  ];
}

export function attachedCard(answer) {
  const file = ({ name, images, gap }) => [
    images.length ? pictures(images) : h("p", visible(name)),
    gap && h("p.reason", visible(`${name}: ${gap}`)),
  ];
  return answer?.attached?.length > 0 && card("Attached to the goal", answer.attached.map(file));
}

export function answerTab(run, place) {
  const side = ([task, said]) => [h("a.tag", { href: panel({ task }) }, task), text(said)];
  const asText = place.as === "text";
  const onclick = () => amend({ as: asText ? null : "text" });
  const toggle = h("button.plain", { onclick }, asText ? "Show as Markdown" : "Show as text");
  const draw = (answer) =>
    h(
      ".column",
      h(
        "section.card",
        h("h2.titled", answerTitle(run.head), (answer.output?.prose || answer.output?.parts) && toggle),
        answerBody(run, answer, asText),
      ),
      answer.output?.cited > 0 && card("Evidence", quotes(answer.output)),
      answer.conflicts.map(({ about: topic, answers }) =>
        card("Results disagree", h("p", visible(topic)), answers.map(side)),
      ),
      attachedCard(answer),
    );
  return loaded(about(run, "answer"), draw);
}
