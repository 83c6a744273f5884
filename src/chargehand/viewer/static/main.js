// Picks the page for the address, and keeps it current.

import { forgetAim, watchButtons } from "./lib/aim.js";
import { ask, refresh, report, server, stored, storedData, useToken } from "./lib/data.js";
import { h, mount, redraw } from "./lib/dom.js";
import { amend, route } from "./lib/route.js";
import { forgetHeights, forgetSlots } from "./lib/slots.js";
import { comparePage } from "./pages/compare.js";
import { conversationPage, conversationsPage } from "./pages/conversations.js";
import { inboxPage } from "./pages/inbox.js";
import { runPage, TABS } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { spendPage } from "./pages/spend.js";
import { forgetOutcome, outcome } from "./parts/acting.js";
import { bar, loadInbox } from "./parts/bar.js";
import { message } from "./parts/basics.js";
import { onShortcut } from "./parts/shortcuts.js";
import { returnFocus } from "./parts/side.js";

const POLL = 500;
const PLACE_KEPT_MS = 12 * 3600 * 1000;
let lastPage = null;
let lastWidth = innerWidth;

function page(place) {
  if (server.locked) {
    return message(
      "This page needs the token",
      "Open the link that `chargehand view` printed. Each start prints a new one. Your place and drafts are kept.",
    );
  }
  if (report) return runPage({ ...place, run: report.run });
  if (Object.hasOwn(TABS, place.page) && place.run) return runPage(place);
  if (place.page === "inbox") return inboxPage();
  if (place.page === "compare") return comparePage(place);
  if (place.page === "conversations") return place.id ? conversationPage(place) : conversationsPage(place);
  if (place.page === "spend") return spendPage(place);
  return runsPage(place);
}

function view() {
  const place = route();
  const title = [place.run ?? report?.run, place.page, "chargehand"].filter(Boolean).join(" · ");
  if (document.title !== title) document.title = title;
  const skip = h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the content");
  return [skip, bar(place), page(place), outcome()];
}

function rememberPlace() {
  const store = loadInbox()?.store;
  if (store && !server.locked) storedData("place", { store, hash: location.hash, at: Date.now() });
}

/** The link of a viewer that was started again leads to where the person was, if it shows the same store. */
async function restorePlace() {
  const last = storedData("place");
  if (!last || Date.now() - last.at > PLACE_KEPT_MS) return;
  const { store } = await ask("inbox");
  if (store === last.store && !route().page) location.replace(`#${last.hash.slice(1)}`);
}

function arrive() {
  const place = route();
  if (place.token) {
    const restarted = place.token !== stored("token");
    useToken(place.token);
    amend({ token: null });
    if (restarted && !place.page) restorePlace();
  }
  if (`${place.page} ${place.run}` !== lastPage) forgetOutcome(), forgetSlots();
  lastPage = `${place.page} ${place.run}`;
}

if (!report) {
  useToken();
  setInterval(() => document.hidden || (rememberPlace(), refresh()), POLL);
  // Another tab has been given the token of a viewer that was started again.
  addEventListener("storage", (event) => event.key === "token" && (useToken(), redraw()));
}
addEventListener("hashchange", () => (arrive(), redraw()));
addEventListener("resize", () => {
  if (innerWidth !== lastWidth) forgetHeights();
  lastWidth = innerWidth;
  redraw();
});
for (const kind of ["click", "wheel", "touchmove"]) addEventListener(kind, forgetAim, { passive: true });
addEventListener("keydown", onShortcut);
arrive();
mount(document.getElementById("app"), view, () => {
  const noteButtons = watchButtons();
  return () => (noteButtons(), returnFocus());
});
