// Picks the page for the address, and keeps it current.

import { forgetAim, watchButtons } from "./lib/aim.js";
import { refresh, report, server, useToken } from "./lib/data.js";
import { h, mount, redraw } from "./lib/dom.js";
import { amend, route } from "./lib/route.js";
import { forgetSlots } from "./lib/slots.js";
import { comparePage } from "./pages/compare.js";
import { inboxPage } from "./pages/inbox.js";
import { runPage, TABS } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { forgetOutcome, outcome } from "./parts/acting.js";
import { bar } from "./parts/bar.js";
import { message } from "./parts/basics.js";
import { onShortcut } from "./parts/shortcuts.js";

const POLL = 500;
let lastPage = null;

function page(place) {
  if (server.locked) {
    return message(
      "This page needs the token",
      "Open the link that `chargehand view` printed. Each start prints a new one.",
    );
  }
  if (report) return runPage({ ...place, run: report.run });
  if (Object.hasOwn(TABS, place.page) && place.run) return runPage(place);
  if (place.page === "inbox") return inboxPage();
  if (place.page === "compare") return comparePage(place);
  return runsPage(place);
}

function view() {
  const place = route();
  const title = [place.run ?? report?.run, place.page, "chargehand"].filter(Boolean).join(" · ");
  if (document.title !== title) document.title = title;
  const skip = h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the content");
  return [skip, bar(place), page(place), outcome()];
}

function arrive() {
  const place = route();
  if (place.token) {
    useToken(place.token);
    amend({ token: null });
  }
  if (`${place.page} ${place.run}` !== lastPage) forgetOutcome(), forgetSlots();
  lastPage = `${place.page} ${place.run}`;
}

if (!report) {
  useToken();
  setInterval(() => document.hidden || refresh(), POLL);
  // Another tab has been given the token of a viewer that was started again.
  addEventListener("storage", (event) => event.key === "token" && (useToken(), redraw()));
}
addEventListener("hashchange", () => (arrive(), redraw()));
addEventListener("resize", redraw);
for (const kind of ["click", "wheel", "touchmove"]) addEventListener(kind, forgetAim, { passive: true });
addEventListener("keydown", onShortcut);
arrive();
mount(document.getElementById("app"), view, watchButtons);
