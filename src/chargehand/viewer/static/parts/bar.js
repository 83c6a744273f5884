// The bar at the top of every page.

import { isSlow, load, report, server, stored } from "../lib/data.js";
import { h, redraw } from "../lib/dom.js";
import { number, when } from "../lib/format.js";
import { link, route } from "../lib/route.js";

const KEYS = [
  ["1 to 8", "the tabs of a run"],
  ["r  i  c", "runs, inbox, compare"],
  ["/", "filter the list"],
  ["arrows", "move in a list or the graph"],
  ["Enter", "open"],
  ["Esc", "close the side panel"],
  ["t", "light or dark"],
  ["?", "this help"],
];
const root = document.documentElement;
if (stored("theme")) root.dataset.theme = stored("theme");

export function toggleTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = stored("theme", dark ? "light" : "dark");
  redraw();
}

/** Other pages show only the inbox's count, so they ask for the inbox less often. */
export const loadInbox = () =>
  load("inbox", {}, route().page === "inbox" ? server.tick : server.tick - (server.tick % 4));

export function bar(place) {
  const mark = h("svg.mark", { viewBox: "0 0 24 24", "aria-hidden": "true" }, [
    h("rect", { width: 24, height: 24, rx: 6 }),
    h("path", { d: "M10.5 6.5h3M12 7v10.5M6 17.5V12h12v5.5" }),
  ]);
  return h(
    "header.bar",
    h("a.brand", { href: link("") }, mark, h("span", "chargehand")),
    report ? h("span.quiet", `Report, written ${when(report.written)}`) : pages(place),
    h("span.spacer"),
    connection(),
    h("button.plain", { popovertarget: "keys" }, "Keys"),
    h("button.plain", { onclick: toggleTheme }, "Theme"),
    h(
      "dl.keys",
      { id: "keys", popover: true },
      KEYS.map(([key, what]) => h("div", h("dt", h("kbd", key)), h("dd", what))),
    ),
  );
}

function connection() {
  if (server.away) return h("span.away", { role: "alert" }, "The viewer is not answering, so this may be out of date.");
  return isSlow() && h("span.away.slow", { role: "status" }, "Waiting for the viewer, so this may be out of date.");
}

function pages(place) {
  const current = ["inbox", "conversations", "spend", "compare"].includes(place.page) ? place.page : "runs";
  const inbox = loadInbox();
  // A run with no request still needs a person: it has failed, or waits for a higher cap or a resume.
  const open = inbox?.runs?.reduce((sum, run) => sum + Math.max(run.open, 1), inbox.tool_count);
  const item = (page, params, ...label) =>
    h("a", { href: link(page, params), "aria-current": page === current && "page" }, label);
  return h(
    "nav.pages",
    { "aria-label": "Pages" },
    item("runs", {}, "Runs"),
    item("inbox", {}, "Inbox", open > 0 && h("span.count", number(open))),
    item("conversations", {}, "Conversations"),
    item("spend", {}, "Spend"),
    item("compare", { a: place.run ?? place.a, b: place.b }, "Compare"),
  );
}
