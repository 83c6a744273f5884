// The runs of the store, newest first.

import { load, server } from "../lib/data.js";
import { h } from "../lib/dom.js";
import { grouped } from "../lib/folding.js";
import { duration, number, visible, when } from "../lib/format.js";
import { link } from "../lib/route.js";
import { command, loaded, name, runBadge } from "../parts/basics.js";
import { choices, matching, search } from "../parts/filters.js";
import { list } from "../parts/list.js";

export const loadRuns = () => load("runs", {}, Math.floor(server.tick / 2));

export function runsPage(place) {
  const draw = ({ runs, store, more }) => [
    runs.length ? table(place, runs) : none(store),
    more &&
      h("p.quiet", `These are the newest ${number(runs.length)}. `, h("code", "chargehand list"), " prints them all."),
  ];
  return h("main.page", { key: "runs", tabindex: -1 }, h("h1", "Runs"), loaded(loadRuns(), draw));
}

function none(store) {
  return h(
    "section.card.blank",
    h("h2", "No runs yet"),
    h("p", "They appear here as they start in ", h("code", store), ". For a team to try:"),
    command("chargehand init"),
  );
}

function table(place, runs) {
  const counts = Object.fromEntries(
    [...grouped(runs, (run) => run.status)].map(([status, some]) => [status, some.length]),
  );
  const items = runs.filter(
    (run) => (!place.status || run.status === place.status) && matching(place, run.id, run.goal, run.team),
  );
  const row = (run, near) => ({
    href: link("overview", { run: run.id }),
    cells: [
      h("span.end", runBadge(run)),
      h("b", name(run.id, near.map((each) => each.id))),
      h("span", { title: run.goal }, visible(run.goal)),
      h("span.quiet.end", run.team),
      h("span.figure", number(run.tokens)),
      h("span.figure", duration((run.status === "running" ? Date.now() / 1000 : run.updated) - run.created)),
      h("span.quiet.time", when(run.created)),
    ],
  });
  const head = [
    h("span.end", "Status"),
    "Run",
    "Goal",
    h("span.end", "Team"),
    ...["Tokens", "Took"].map((label) => h("span.figure", label)),
    h("span.time", "Started"),
  ];
  const wide = runs.some((run) => run.declined);
  const columns = `${wide ? 144 : 104}px minmax(110px, 2fr) minmax(80px, 3fr) minmax(50px, 110px) 64px 56px 156px`;
  const narrow = `minmax(0, 1fr) 70px ${wide ? 144 : 96}px`;
  const areas = ["b b a", "c c d", "g e f"];
  return [
    h(".tools", search(place, "Filter runs"), choices(place, "status", counts)),
    list({ name: `runs ${place.status} ${place.q}`, label: "Runs", items, head, row, columns, narrow, areas }),
  ];
}
