// A made tool's source, and the card with which a person approves or deletes a tool that is pending.

import { report } from "../lib/data.js";
import { h } from "../lib/dom.js";
import { visible, when } from "../lib/format.js";
import { link } from "../lib/route.js";
import { acting, confirmed } from "./acting.js";
import { loadInbox } from "./bar.js";
import { badge } from "./basics.js";

/** Lines are numbered, so that a wrapped comment is not taken for code. Python also ends a line at a lone CR. */
function listing(source) {
  const lines = source.replace(/\r\n?/g, "\n").split(/(?<=\n)/);
  return h("pre.text.code", { tabindex: 0 }, lines.map((line) => h("span", visible(line))));
}

export function toolSource({ description, code, tests }) {
  return [h("p.visited", visible(description)), h("h5", "Code"), listing(code), h("h5", "Tests"), listing(tests)];
}

/** `subject` names the tool in the message that an action leaves. */
export function pendingTool(tool, subject, props) {
  const decide = (kind) => acting(subject, tool.digest, () => ({ kind, run: tool.run, digest: tool.digest }));
  const origin = [
    `Version ${tool.version}, for team ${tool.team}${tool.user ? ` and user ${visible(tool.user)}` : ""}. Made in run `,
    h("a", { href: link("overview", { run: tool.run }) }, tool.run),
    `, ${when(tool.at)}.`,
  ];
  return h(
    "section.card",
    { ...props, "aria-label": `Tool ${tool.name}, version ${tool.version}` },
    h("header.entry", h("div", h("h2", tool.name, badge("waiting", "made tool")), h("p.quiet", origin))),
    h(
      "article.request.review",
      h(
        "p",
        "A model wrote this after it had read untrusted text. Later runs get it only if you approve it",
        tool.replaces ? `, in place of version ${tool.replaces}.` : ".",
        tool.calls.length > 0 && ` Its code names these tools: ${visible(tool.calls.join(", "))}.`,
      ),
      toolSource(tool),
      h(
        ".actions",
        h("button.primary", decide("approve_tool"), "Approve"),
        confirmed(tool.digest, "Delete", "Yes, delete it", decide("delete_tool")),
      ),
    ),
  );
}

/** Says on a run's page that tools which it made are in the inbox. */
export function pendingToolsRemark(run) {
  const names = new Set(report ? [] : loadInbox()?.tools?.filter((tool) => tool.run === run.id).map(({ name }) => name));
  const inbox = h("a", { href: link("inbox") }, "in the inbox");
  return names.size > 0 && h("p.remark", "Made in this run, and waiting for approval ", inbox, `: ${[...names].join(", ")}.`);
}
