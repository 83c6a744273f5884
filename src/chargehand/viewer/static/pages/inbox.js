// What needs a person, over all runs.

import { h } from "../lib/dom.js";
import { counted, number, visible } from "../lib/format.js";
import { link } from "../lib/route.js";
import { emptySlot, filling, placed, slotsOf } from "../lib/slots.js";
import { clearButton, dismissButton, runButtons } from "../parts/acting.js";
import { loadInbox } from "../parts/bar.js";
import { icon, loaded, runBadge, ticked } from "../parts/basics.js";
import { nextSteps, requestKey, requestList, requestsOf } from "../parts/requests.js";
import { pendingTool } from "../parts/tools.js";

let cardsMade = 0;

export function inboxPage() {
  const draw = ({ runs, unlisted, tools, tool_count: toolCount }) => [
    placed("inbox", new Map([...cardsOf(runs), ...tools.map(toolCard)])).map((slot, index, all) => {
      if (slot.empty) return emptySlot(slot, `${slot.item.run.id} needs nothing more here.`);
      const { tool, run } = slot.item;
      return tool ? pendingTool(tool, run, filling(slot)) : entry(slot, slot === all.at(-1));
    }),
    toolCount > tools.length &&
      h("p.quiet", `And ${counted(toolCount - tools.length, "more tool")}, to come up as these are decided.`),
    runs.length + tools.length === 0 &&
      h(
        "section.card.blank",
        h("h2", "Nothing needs you"),
        h("p", "Approvals, questions, failed tasks and made tools to review appear here."),
      ),
    unlisted > 0 &&
      h("p.quiet", `And ${counted(unlisted, "older run")}, in `, h("a", { href: link("runs") }, "the list"), "."),
  ];
  const content = loaded(loadInbox(), draw);
  return h("main.page.narrow", { key: "inbox", tabindex: -1 }, h(".titled", h("h1", "Inbox"), clearButton()), content);
}

/** A tool shares the runs' slots, under its own name, so that neither kind of card pushes the other down. */
const toolCard = (tool) => [tool.digest, { tool, run: { id: tool.name, instance: tool.digest } }];

/** A new request gets a new card unless its run's card is the last, since it would push down the cards below. */
function cardsOf(runs) {
  const slots = slotsOf("inbox");
  const cards = new Map();
  for (const run of runs) {
    const own = slots.filter((slot) => !slot.empty && slot.item.run.id === run.id && slot.item.run.instance === run.instance);
    const open = requestsOf(run).map((request) => requestKey(run, request));
    const fresh = open.filter((key) => !own.some((slot) => slot.item.keys.has(key)));
    const grows = own.length > 0 && own.at(-1) === slots.at(-1);
    for (const slot of own) {
      const keys = new Set([...slot.item.keys, ...(grows && slot === own.at(-1) ? fresh : [])]);
      if (slot.item.first || open.some((key) => keys.has(key))) cards.set(slot.key, { ...slot.item, run, keys });
    }
    if (!own.length || (fresh.length && !grows))
      cards.set(`card ${++cardsMade}`, { run, keys: new Set(fresh), first: !own.length });
  }
  return cards;
}

function entry(slot, last) {
  const { run, keys, first } = slot.item;
  const dead = ({ id, error }) =>
    h("li", icon("failed"), h("p", h("a", { href: link("plan", { run: run.id, task: id }) }, id), h("span.quiet", ticked(visible(error)))));
  return h(
    "section.card",
    {
      ...filling(slot),
      style: { "min-height": last ? null : `${slot.height}px` },
      "aria-label": first ? `Run ${run.id}` : `More of run ${run.id}`,
    },
    h(
      "header.entry",
      h(
        "div",
        h("h2", h("a", { href: link("overview", { run: run.id }) }, run.id), runBadge(run)),
        h("p.quiet", visible(run.goal)),
        h("p.whose", `Team ${run.team}`, run.user && [", for ", h("b", visible(run.user))]),
      ),
      first && h(".actions", runButtons(run), run.ended && dismissButton(run)),
    ),
    requestList(slot.key, run, keys),
    first &&
      run.dead.length > 0 &&
      h(
        "ul.dead",
        run.dead.map(dead),
        run.dead_count > run.dead.length && h("li.quiet", `And ${number(run.dead_count - run.dead.length)} more.`),
      ),
    first && run.ended && !run.dead.length && run.cause && h("p.problem", ticked(visible(run.cause))),
    first && nextSteps(run),
  );
}
