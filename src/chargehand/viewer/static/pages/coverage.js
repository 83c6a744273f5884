// What the answer does and does not rest on.

import { h } from "../lib/dom.js";
import { number, visible } from "../lib/format.js";
import { panel } from "../lib/route.js";
import { about } from "../lib/run.js";
import { badge, card, facts, loaded, name as shortened } from "../parts/basics.js";
import { choices, matching, search } from "../parts/filters.js";
import { list } from "../parts/list.js";

// The gaps come first. Each kind has the status whose look it takes, and says whether its items are tasks.
const KINDS = {
  failed: ["failed", true],
  "no evidence": ["partial", true],
  "unused worker": ["skipped"],
  unreadable: ["failed"],
  "left out": ["skipped"],
  "never opened": ["pending"],
  unobserved: ["skipped"],
  "partly read": ["partial"],
  read: ["succeeded"],
};
const FILES = ["read", "partly read", "never opened", "unreadable", "unobserved"];
const COLUMNS = { columns: "140px minmax(0, 3fr) minmax(0, 2fr)", narrow: "116px minmax(0, 1fr)" };
let last = {};

export function coverageTab(run, place) {
  return loaded(about(run, "coverage"), ({ counts, items: all, functions }) => {
    const kinds = Object.keys(KINDS).filter((kind) => counts[kind]);
    const unseen = functions.length > 0 && `The viewer can't see what functions open. These ran: ${functions.join(", ")}.`;
    if (!kinds.length) {
      const said = unseen ? ["No task failed. ", unseen] : "No file tool had files in scope, and no task failed.";
      return h("section.card.blank", h("h2", "Nothing to report"), h("p", said));
    }
    const filter = JSON.stringify([run.id, "coverage", place.kind, place.q]);
    const ofKind = (kind) =>
      all[kind].filter(([name]) => matching(place, name)).map(([name, note]) => ({ kind, name, note }));
    if (last.all !== all || last.filter !== filter) {
      last = { all, filter, items: kinds.filter((kind) => !place.kind || place.kind === kind).flatMap(ofKind) };
    }
    const row = ({ kind, name, note }, near) => ({
      href: KINDS[kind][1] && panel({ task: name }),
      cells: [
        h("span", badge(KINDS[kind][0], kind)),
        shortened(
          name,
          near.map((each) => each.name),
        ),
        h("span.quiet", { class: !note && "wide", title: note }, visible(note)),
      ],
    });
    const areas = last.items.some(({ note }) => note) && ["a b", "c c"];
    const part = (kind) => counts[kind] > 0 && h("i", { class: KINDS[kind][0], style: { "flex-grow": counts[kind] } });
    // "Read: 0" would be untrue of files that only functions had.
    const isCounted = (kind) => counts[kind] > 0 || !(counts.unobserved || kind === "unobserved");
    const figures = facts(FILES.map((kind) => isCounted(kind) && [kind, number(counts[kind])]));
    return [
      FILES.some((kind) => counts[kind]) && card("Files in scope", figures, h("span.meter.wide", FILES.map(part))),
      unseen && h("p.remark", unseen),
      h(
        ".tools",
        search(place, "Filter names"),
        choices(place, "kind", Object.fromEntries(kinds.map((kind) => [kind, counts[kind]]))),
      ),
      list({ name: filter, label: "Coverage", items: last.items, row, areas, ...COLUMNS }),
    ];
  });
}
