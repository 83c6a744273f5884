// Two runs side by side: where they first diverge, their figures, their answers and their tasks.

import { load } from "../lib/data.js";
import { h } from "../lib/dom.js";
import { dollars, duration, number, visible } from "../lib/format.js";
import { amend, link, panel } from "../lib/route.js";
import { card, icon, loaded, name as shortened, runBadge, table, text } from "../parts/basics.js";
import { output } from "../parts/citations.js";
import { choices } from "../parts/filters.js";
import { list } from "../parts/list.js";
import { side } from "../parts/side.js";
import { costOf, METRICS, tokens } from "./metrics.js";
import { loadRuns } from "./runs.js";

const MOST_CHOICES = 500;
const FIGURES = [
  ["Time", duration, (metrics) => metrics.seconds],
  ["Tasks attempted", number, (metrics) => metrics.tasks],
  ["Tokens", number, (metrics) => tokens(metrics.usage)],
  ["Cost", dollars, (metrics) => metrics.usage.usd, costOf],
  ...Object.entries(METRICS).map(([key, [label, format]]) => [label, format, (metrics) => metrics[key]]),
];

// Both runs may have a task with the same id, though the two are not matched with each other.
const keyOf = ({ a, b }) => (a ? `a ${a.id ?? a}` : `b ${b.id ?? b}`);
const differs = (pair) => !pair.a || !pair.b || pair.differences.length > 0;

export function comparePage(place) {
  const runs = loadRuns()?.runs;
  const stamp = JSON.stringify([place.a, place.b].map((id) => runs?.find((run) => run.id === id)?.updated));
  const found = runs && place.a && place.b && load("compare", { a: place.a, b: place.b }, stamp);
  const pair = place.task && found?.tasks?.find((each) => keyOf(each) === place.task);
  const main = h(
    "main.page",
    { key: "compare", tabindex: -1 },
    h(
      ".tools",
      h("h1", "Compare"),
      picker(place, "a", runs ?? []),
      h("span.quiet", "with"),
      picker(place, "b", runs ?? []),
    ),
    place.a && place.b
      ? loaded(found, (both) => body(both, place))
      : h(
          "section.card.blank",
          h("h2", "Choose two runs"),
          h("p", "Their tasks are matched, to find where they first part."),
        ),
  );
  return h(".split", main, pair && pairPanel(found, pair));
}

function picker(place, name, runs) {
  const shown = runs.filter((run, index) => index < MOST_CHOICES || run.id === place[name]);
  const option = (run) =>
    h("option", { key: run.id, selected: run.id === place[name] }, `${run.id} · ${run.goal.slice(0, 40)}`);
  const onchange = (event) => amend({ [name]: shown[event.target.selectedIndex - 1]?.id, task: null });
  const after = (element) => {
    const index = shown.findIndex((run) => run.id === place[name]) + 1;
    if (document.activeElement !== element) element.selectedIndex = index;
  };
  return h(
    "select",
    { key: name, onchange, after, "aria-label": name === "a" ? "First run" : "Second run" },
    h("option", "Choose a run"),
    shown.map(option),
  );
}

function body({ a, b, divergence, setup, patch, tasks }, place) {
  const name = (run) => h("a", { href: link("overview", { run: run.id }) }, run.id);
  const figure = ([label, format, read, show = (metrics) => format(read(metrics))]) => {
    const [one, two] = [read(a.metrics), read(b.metrics)];
    const change =
      one == null || two == null || format(one) === format(two)
        ? ""
        : `${two > one ? "+" : "\u2212"}${format(Math.abs(two - one))}`;
    return [label, show(a.metrics), show(b.metrics), h("span.quiet", change)];
  };
  const unmetered = ({ id, metrics }) =>
    metrics.unmetered?.length > 0 && h("p.quiet", `Not metered in ${id}: ${metrics.unmetered.join(", ")}`);
  const answer = (run) => [
    h("h3", name(run), " ", runBadge(run)),
    h(".excerpt", { tabindex: 0 }, run.output ? output(run.output) : h("p.quiet", "No answer.")),
  ];
  const where =
    (divergence?.a ?? divergence?.b) != null && h("a", { href: panel({ task: keyOf(divergence) }) }, "See how");
  return [
    card(
      "Where they part",
      h("p", divergence ? visible(divergence.message) : "Their goals, tasks, tool calls and outputs agree.", " ", where),
    ),
    h(
      ".pair",
      card("Figures", table(["", name(a), name(b), "Change"], FIGURES.map(figure)), [a, b].map(unmetered)),
      card("Answers", answer(a), answer(b)),
    ),
    setup.length > 0 && card("Goal and team", differences(a, b, setup)),
    patch.length > 0 && card("Patches", differences(a, b, patch)),
    h(".tools", choices(place, "only", { different: tasks.filter(differs).length })),
    h(".tall", taskList(a, b, place.only ? tasks.filter(differs) : tasks, place)),
  ];
}

function taskList(a, b, items, place) {
  const half = (task, ids) =>
    task
      ? [
          icon(task.status),
          h("b", shortened(task.id, ids)),
          h("span.figure.quiet.wide", duration(task.seconds)),
          h("span.figure.quiet.wide", number(task.tokens)),
        ]
      : [h("span"), h("span.quiet", "not in this run"), h("span.wide"), h("span.wide")];
  const said = (pair) => [...new Set(pair.differences.map(([what]) => what.split(/[.[]/)[0]))].join(", ");
  function row(pair, near) {
    const ids = near.map((each) => (each.a ?? each.b).id);
    return {
      href: panel({ task: keyOf(pair) }),
      current: keyOf(pair) === place.task,
      cells: [half(pair.a, ids), half(pair.b, ids), h("span.differs", visible(said(pair)))],
    };
  }
  const figures = ["Time", "Tokens"].map((label) => h("span.figure.wide", label));
  const head = [...[a, b].flatMap((run) => ["", shortened(run.id, [a.id, b.id]), ...figures]), "Differs in"];
  const columns = `${"16px minmax(0, 1fr) 52px 56px ".repeat(2)}minmax(0, 1fr)`;
  return list({
    name: JSON.stringify([a.id, b.id, place.only]),
    label: "Tasks of both runs",
    items,
    row,
    head,
    columns,
    narrow: "16px minmax(0, 1fr) ".repeat(2),
    areas: ["a b e f", ". i i i"],
  });
}

function differences(a, b, all) {
  const half = (run, value) => h("div", h("small", run.id), text(value ?? "(none)"));
  return all.map(([what, one, two]) =>
    h(".difference", h("h4", visible(what)), (one ?? two) != null && [half(a, one), half(b, two)]),
  );
}

function pairPanel({ a, b, divergence }, pair) {
  const steps = (divergence?.a ?? divergence?.b) != null && keyOf(divergence) === keyOf(pair) ? divergence.steps : [];
  const open = (run, task, step) =>
    task && h("a.button", { href: link("plan", { run: run.id, task: task.id, step }) }, `Open in ${run.id}`);
  const same = pair.a && pair.b ? "They agree." : "Only one of the runs has this task.";
  const found = pair.differences.length ? differences(a, b, pair.differences) : h("p.quiet", same);
  return side(keyOf(pair), (pair.a ?? pair.b).id, h(".actions", open(a, pair.a, steps[0]), open(b, pair.b, steps[1])), found);
}
