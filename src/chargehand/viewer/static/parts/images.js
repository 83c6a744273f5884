// Images from the journal. Each is loaded when it comes into sight, and a click shows it at its full size.

import { ask, report } from "../lib/data.js";
import { h, redraw } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { route } from "../lib/route.js";

const RETRY_MS = 2000;
const problems = new Map();
const enlarged = new Set();
const watcher = new IntersectionObserver(
  (entries) => entries.filter((each) => each.isIntersecting).forEach((each) => fill(each.target)),
  { rootMargin: "400px" },
);

async function fill(element) {
  watcher.unobserve(element);
  const { ref } = element.dataset;
  const reply = report
    ? (report.data[`image ${ref}`] ?? { error: "It is not in the report." })
    : await ask("image", { run: route().run, image: ref });
  if (reply.url) element.src = reply.url;
  else if (!report) setTimeout(() => element.isConnected && watcher.observe(element), RETRY_MS);
  problems.set(ref, reply.error);
  redraw();
}

export function pictures(images) {
  return images?.length > 0 && h(".pictures", images.map(picture));
}

function picture({ ref, name, width, height }) {
  const whole = enlarged.has(ref);
  const onclick = () => (enlarged.delete(ref) || enlarged.add(ref), redraw());
  const after = (element, fresh) => fresh && watcher.observe(element);
  return h(
    "figure",
    { key: ref, class: whole && "whole" },
    h(
      "button",
      { onclick, "aria-pressed": String(whole), title: whole ? "Make it smaller" : "Show it at its full size" },
      h("img", { alt: name, width, height, "data-ref": ref, after }),
    ),
    h("figcaption", `${visible(name)} · ${width} × ${height}`, problems.get(ref) && h("p.error", problems.get(ref))),
  );
}
