// What each team has spent: against its allowances, by user and by day.

import { load, server } from "../lib/data.js";
import { h } from "../lib/dom.js";
import { cost, counted, dollars, number, visible } from "../lib/format.js";
import { link } from "../lib/route.js";
import { card, loaded, table } from "../parts/basics.js";
import { search } from "../parts/filters.js";

const PERIODS = { day: "a day", month: "a month", total: "in total" };
const UNITS = {
  usd: [dollars, (cap) => dollars(cap).replace(/(\.\d\d)0+$/, "$1")],
  tokens: [number, (count) => counted(count, "token")],
  calls: [number, (count) => counted(count, "call")],
};
const NEARLY = 0.8;

const who = (user) => (user == null ? h("span.quiet", "no user") : visible(user));
const others = (count) => count > 0 && h("p.quiet", `And ${counted(count, "more user")}, whom the filter can find.`);

export function spendPage(place) {
  const draw = ({ teams, days }) =>
    teams.length
      ? teams.map((each) => team(each, days))
      : h("section.card.blank", h("h2", "Nothing spent"), h("p", `No such spending in the last ${days} days.`));
  return h(
    "main.page.narrow",
    { key: "spend", tabindex: -1 },
    h(".tools.titled", h("h1", "Spend"), search(place, "Filter users")),
    loaded(load("spend", { q: place.q ?? "" }, Math.floor(server.tick / 4)), draw),
  );
}

function team({ team: name, recorded_by: run, allowances, users, more_users: more, by_day: byDay }, days) {
  const row = (label) => (each) => [label(each.key), number(each.calls), number(each.tokens), cost(each)];
  const figures = ["Calls", "Tokens", "Cost"];
  const source = run && h("a", { href: link("overview", { run }) }, run);
  const known = allowances.length ? ["Allowances as run ", source, " recorded them."] : "It has no allowances.";
  return h(
    "section.spending",
    { key: name, "aria-label": `Team ${name}` },
    h("header", h("h2", visible(name)), h("p.quiet", run ? known : "No run is left to say what its allowances are.")),
    allowances.map(allowance),
    users.length > 0 &&
      h(
        ".pair",
        card(`By user, last ${days} days`, table(["User", ...figures], users.map(row(who))), others(more)),
        card("By day", table(["Day (UTC)", ...figures], byDay.map(row(String)))),
      ),
  );
}

function allowance({ caps, per, each, renews, used, more }) {
  const units = Object.keys(caps);
  const title = `${units.map((unit) => UNITS[unit][1](caps[unit])).join(" and ")} ${PERIODS[per]}`;
  const renewal = renews && `Renews on ${new Date(renews * 1000).toISOString().slice(0, 10)} at 00:00 UTC. `;
  const row = (use) =>
    h(
      "li",
      h("b", each ? who(use.user) : "Whole team"),
      h("div", units.map((unit) => gauge(use[unit], caps[unit], ...UNITS[unit]))),
    );
  return h(
    "section.card",
    h("h3", title, each ? " for each user" : " for the team"),
    used.length ? h("ul.balances", used.map(row)) : h("p.quiet", "No such user has spent anything in this period."),
    others(more),
    h("small", renewal, "What calls in flight have reserved counts as used."),
  );
}

function gauge(used, cap, figure, withUnit) {
  const share = cap ? used / cap : 1;
  const tone = share >= 1 ? "failed" : share >= NEARLY ? "waiting" : "running";
  const said = `${figure(used)} of ${withUnit(cap)}`;
  return h(
    ".gauge",
    { class: tone },
    h("span.fill", { "aria-hidden": "true" }, h("i", { style: { width: `${100 * Math.min(share, 1)}%` } })),
    h("span.figure", said, share >= 1 && h("b", ", used up")),
  );
}
