// An output whose citations open their sources.

import { h } from "../lib/dom.js";
import { grouped } from "../lib/folding.js";
import { number, visible } from "../lib/format.js";
import { panel, route } from "../lib/route.js";
import { text } from "./basics.js";

const BRACKET = /(\[(?:[^[\]\n]|\[[^[\]\n]{0,80}\]){1,600}\])/;
const DOUBT = /^\[(no evidence|unchecked: .*)\]$/;

const opening = (citation) => ({
  href: panel({ cite: citation.id }),
  "aria-current": route().cite === citation.id && "true",
});

/** Only the label of a checked passage becomes a link, and it leads nowhere but the side panel. */
export function output({ text: said, prose, citations }) {
  if (!prose) return text(said);
  const byLabel = grouped(citations, (each) => `[${each.label}]`);
  const parts = said.split(BRACKET).map((part) => {
    const [citation] = byLabel.get(part) ?? [];
    if (citation) return h("a.cite", { ...opening(citation), title: citation.text }, visible(citation.label));
    return DOUBT.test(part) ? h("span.doubt", visible(part.slice(1, -1))) : visible(part);
  });
  return h("p.prose", parts);
}

export function quotes({ citations, cited }) {
  const quote = (each) =>
    h("li", h("a.quote", opening(each), h("span.cite", visible(each.label)), h("q", visible(each.text))));
  return [
    h("ul.quotes", citations.map(quote)),
    cited > citations.length && h("p.quiet", `And ${number(cited - citations.length)} more.`),
  ];
}
