// A search box and a choice of status, both kept in the address.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { amend, here } from "../lib/route.js";

export function search(place, label) {
  const oninput = (event) => amend({ q: event.target.value || null });
  // The address lags a keystroke behind, so it must not overwrite the box while someone types.
  const after = (element) => document.activeElement !== element && (element.value = place.q ?? "");
  const onkeydown = (event) => {
    if (!["ArrowDown", "Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    (document.querySelector("main .row[tabindex='0']") ?? document.querySelector("main")).focus();
  };
  return h("input", { type: "search", placeholder: label, "aria-label": label, oninput, onkeydown, after });
}

/** `counts` has the number of items for each value of the parameter `name`. `usual` is what its absence is called. */
export function choices(place, name, counts, usual = "all") {
  const choice = (value, label, count) =>
    h(
      "a",
      { key: label, href: here({ [name]: value }), "aria-current": (place[name] ?? null) === value && "true" },
      label,
      count != null && h("small", number(count)),
    );
  return h(
    ".choices",
    choice(null, usual),
    Object.entries(counts).map(([value, count]) => choice(value, value, count)),
  );
}

export function matching(place, ...texts) {
  return !place.q || texts.some((text) => text?.toLowerCase().includes(place.q.toLowerCase()));
}
