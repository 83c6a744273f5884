// A citation's source, open at the quote.

import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { panel } from "../lib/route.js";
import { about } from "../lib/run.js";
import { loaded, text } from "./basics.js";
import { pictures } from "./images.js";
import { side } from "./side.js";

export function sourcePanel(run, id) {
  const source = about(run, "source", { cite: id });
  const draw = ({ task, blocks, quote, images }) => {
    const reader = task ? ["task ", h("a", { href: panel({ task }) }, task)] : "the run";
    if (images) {
      const doubt = h("p.reason", "A model said this of the image. No quote could be checked.");
      return [h("p.quiet", "As it was shown to ", reader, "."), pictures(images), doubt, text(quote)];
    }
    if (!blocks.length)
      return [h("p.quiet", "The journal has the quote of ", reader, ", and nothing around it."), text(quote)];
    const after = (element, fresh) => fresh && element.querySelector("mark").scrollIntoView({ block: "center" });
    return [
      h("p.quiet", "As it was shown to ", reader, ". The source may have changed since."),
      h(".source", { after }, blocks.map(block)),
    ];
  };
  return side(`cite ${id}`, visible(source?.label ?? "Source"), loaded(source, draw));
}

/** One passage of the source. If it has three parts, the second is the quote. */
function block({ line, page, parts }) {
  const lines = [[]];
  parts.forEach((part, index) =>
    part.split("\n").forEach((piece, number) => {
      if (number) lines.push([]);
      if (piece) lines.at(-1).push(index === 1 ? h("mark", visible(piece)) : visible(piece));
    }),
  );
  const draw = (pieces, index) =>
    h(".line", h("span.number", { "aria-hidden": "true" }, line && line + index), h("span", pieces));
  return h(".block", page && h(".sheet", `Page ${page}`), lines.map(draw));
}
