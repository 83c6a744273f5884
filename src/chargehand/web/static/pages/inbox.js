// What needs a person, over all runs.

import { h } from "../lib/dom.js";
import { counted, number } from "../lib/format.js";
import { link } from "../lib/route.js";
import { cancelButton, retryButton } from "../parts/acting.js";
import { loadInbox } from "../parts/bar.js";
import { badge, icon, loaded } from "../parts/basics.js";
import { waitingFor } from "../parts/requests.js";

export function inboxPage() {
  const draw = ({ runs, unlisted }) => [
    !runs.length &&
      h(
        "section.card.blank",
        h("h2", "Nothing needs you"),
        h("p", "Approvals, questions and failed tasks appear here."),
      ),
    runs.map(entry),
    unlisted > 0 &&
      h("p.quiet", `And ${counted(unlisted, "older run")}, in `, h("a", { href: link("runs") }, "the list"), "."),
  ];
  return h("main.page.narrow", { key: "inbox", tabindex: -1 }, h("h1", "Inbox"), loaded(loadInbox(), draw));
}

function entry(run) {
  const dead = ({ id, error }) =>
    h("li", icon("failed"), h("a", { href: link("plan", { run: run.id, task: id }) }, id), h("span.quiet", error));
  return h(
    "section.card",
    { key: run.id, "aria-label": `Run ${run.id}` },
    h(
      "header.entry",
      h(
        "div",
        h("h2", h("a", { href: link("overview", { run: run.id }) }, run.id), badge(run.status)),
        h("p.quiet", run.goal),
      ),
      h(".actions", run.retriable && retryButton(run.id), run.ended === false && cancelButton(run.id)),
    ),
    run.dead.length > 0 &&
      h(
        "ul.dead",
        run.dead.map(dead),
        run.dead_count > run.dead.length && h("li.quiet", `And ${number(run.dead_count - run.dead.length)} more.`),
      ),
    waitingFor(run),
  );
}
