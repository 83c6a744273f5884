// An output, drawn from the Markdown tree that the server parsed. Its citations open their sources.

import { h } from "../lib/dom.js";
import { number, visible } from "../lib/format.js";
import { panel, route } from "../lib/route.js";
import { text } from "./basics.js";

// The page has its own h1 and h2, so an answer's headings rank below them.
const HEADINGS = { h1: "h3", h2: "h4", h3: "h5", h4: "h6", h5: "h6", h6: "h6" };
const PLAIN = new Set("p br hr em strong s code blockquote ul ol li thead tbody tr th td".split(" "));

function opening({ id, task }, place) {
  const current = task == null ? place.cite === id : place.task === task;
  return { href: panel(task == null ? { cite: id } : { task }), "aria-current": current && "true" };
}

export function output({ text: said, markdown, citations, parts }) {
  const part = ([task, each]) => h("section.part", h("a.tag", { href: panel({ task }) }, task), output(each));
  if (parts) return parts.map(part);
  if (!markdown) return text(said);
  const place = route();
  function draw(node) {
    if (typeof node === "string") return visible(node);
    const [tag, { index, task, href, host, language, align, start }, nodes] = node;
    const inside = nodes.map(draw);
    if (PLAIN.has(tag)) return h(tag, { class: align, start }, inside);
    if (Object.hasOwn(HEADINGS, tag)) return h(HEADINGS[tag], inside);
    switch (tag) {
      case "cite":
        return h("a.cite", { ...opening(citations[index], place), title: citations[index].text }, inside);
      case "task":
        return h("a.cite", opening({ task }, place), inside);
      case "doubt":
        return h("span.doubt", inside);
      case "image":
        return h("span.unloaded", inside);
      case "table":
        return h(".sideways", { tabindex: 0 }, h("table", inside));
      case "pre":
        return h("pre", { tabindex: 0, "data-language": language || null }, h("code", inside));
      case "a":
        // A link's text may name any site, so its real host stands beside it.
        return [
          h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, inside),
          nodes[0] !== href && h("small", ` (${host})`),
        ];
    }
    return inside;
  }
  return h(".prose.markdown", markdown.map(draw));
}

export function quotes({ citations, cited }) {
  const place = route();
  const quote = (each) =>
    h("li", h("a.quote", opening(each, place), h("span.cite", visible(each.label)), h("q", visible(each.text))));
  return [
    h("ul.quotes", citations.map(quote)),
    cited > citations.length && h("p.quiet", `And ${number(cited - citations.length)} more.`),
  ];
}
