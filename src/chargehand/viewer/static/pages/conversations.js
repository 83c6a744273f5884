// The conversations of the store, and the turns of one.

import { load, server } from "../lib/data.js";
import { h } from "../lib/dom.js";
import { counted, number, visible, when } from "../lib/format.js";
import { here, link } from "../lib/route.js";
import { loadRun } from "../lib/run.js";
import { command, loaded, name, runBadge } from "../parts/basics.js";
import { output } from "../parts/citations.js";
import { matching, search } from "../parts/filters.js";
import { list } from "../parts/list.js";

export function conversationsPage(place) {
  const draw = ({ conversations, more }) => [
    conversations.length ? table(place, conversations) : none(),
    more && h("p.quiet", `These are the latest ${number(conversations.length)}.`),
  ];
  const found = load("conversations", {}, Math.floor(server.tick / 4));
  return h("main.page", { key: "conversations", tabindex: -1 }, h("h1", "Conversations"), loaded(found, draw));
}

function none() {
  return h(
    "section.card.blank",
    h("h2", "No conversations yet"),
    h("p", "Runs that are given the same ", h("code", "conversation"), " appear here as its turns. To start one:"),
    command("chargehand chat TEAM"),
  );
}

function table(place, conversations) {
  const row = ({ id, user, team, turns, updated }, near) => ({
    href: link("conversations", { id, user }),
    cells: [
      h("b", name(id, near.map((each) => each.id))),
      user == null ? h("span.quiet", "no user") : h("span", name(user, near.map((each) => each.user ?? ""))),
      h("span.quiet.end", team),
      h("span.figure", number(turns)),
      h("span.quiet.time", when(updated)),
    ],
  });
  return [
    h(".tools", search(place, "Filter conversations")),
    list({
      name: `conversations ${place.q}`,
      label: "Conversations",
      items: conversations.filter((each) => matching(place, each.id, each.user, each.team)),
      head: ["Conversation", "User", h("span.end", "Team"), h("span.figure", "Turns"), h("span.time", "Last turn")],
      row,
      columns: "minmax(0, 3fr) minmax(0, 2fr) minmax(0, 1fr) 48px 156px",
      narrow: "minmax(0, 1fr) 96px",
      areas: ["a a", "b c", "e d"],
    }),
  ];
}

let atEnd = true;

/** A conversation opens at its latest turn, and stays there as it grows, until the person scrolls up. */
function followEnd(page, fresh) {
  atEnd ||= fresh;
  if (atEnd) page.scrollTop = page.scrollHeight;
}

function onscroll({ target }) {
  atEnd = target.scrollHeight - target.scrollTop - target.clientHeight < 2;
}

export function conversationPage(place) {
  const params = { id: place.id, user: place.user ?? "", last: place.last ?? "" };
  const draw = ({ turns, earlier, later }) => [
    earlier > 0 && h("a.more", { href: here({ last: turns[0].number - 1 }) }, counted(earlier, "earlier turn")),
    turns.map((each, index) => turn(each, index === turns.findIndex(({ status }) => status === "running"))),
    later > 0 && h("a.more", { href: here({ last: null }) }, "The latest turns"),
  ];
  return h(
    "main.page.narrow",
    { key: JSON.stringify(params), tabindex: -1, after: followEnd, onscroll },
    h(
      "header.thread",
      h("h1", visible(place.id)),
      h("p.quiet", place.user ? ["A conversation with ", h("b", visible(place.user))] : "A conversation with no user"),
    ),
    loaded(load("conversation", params, Math.floor(server.tick / 2)), draw),
  );
}

/** Turns run one at a time, so only the first that is running can be writing its answer. */
function turn({ number: place, run, at, status, declined, goal, answer, untrusted }, writing) {
  const draft = writing && run && loadRun(run)?.head?.draft;
  const body = draft ? h(".draft", { "aria-busy": "true" }, output(draft)) : answer && output(answer);
  return h(
    "article.turn",
    { key: place, "aria-label": `Turn ${place}` },
    h("p.asked", goal ? visible(goal) : h("i.quiet", "A guardrail has not passed this message.")),
    h(
      "section.card",
      body || h("p.quiet", ["running", "waiting"].includes(status) ? "There is no answer yet." : "There is no answer."),
      h(
        "footer",
        runBadge({ status, declined }),
        run ? h("a", { href: link("overview", { run }) }, run) : h("span.quiet", "Its run was pruned"),
        untrusted && h("span.quiet", "Read untrusted content"),
        h("span.quiet", when(at)),
      ),
    ),
  );
}
