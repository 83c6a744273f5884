// What a run changed in its workspace: the check's verdict, the patch by file, and the commands that were run.

import { h, redraw } from "../lib/dom.js";
import { counted, number, visible } from "../lib/format.js";
import { link, panel } from "../lib/route.js";
import { about } from "../lib/run.js";
import { badge, card, command, icon, loaded, text } from "../parts/basics.js";

const OPEN_LINES = 1500;
const SIGNS = { "+": "added", "-": "removed", "@": "hunk" };
const toggled = new Map();

export function changesTab(run) {
  return loaded(about(run, "changes"), (changes) => {
    if (!changes.merged) return h("section.card.blank", h("h2", "No patch"), h("p", whyNone(run.head)));
    const { check, commands, command_count: count } = changes;
    return [
      card("Changes", verdict(changes), run.head.apply && changes.file_count > 0 && applyHint(run.head.apply)),
      changes.file_count > 0 && files(run, changes),
      check && card("Output of the check", h("p", h("code", visible(check.command))), ending(check.output)),
      card(
        "Commands",
        count > commands.length && h("p.quiet", `These are the last ${commands.length} of ${number(count)}.`),
        count ? h("ol.steps", commands.map(commandRow)) : h("p.quiet", "No task ran a command."),
      ),
    ];
  });
}

/** The overview's card. */
export function changesCard(run) {
  const changes = run.head.workspace && about(run, "changes");
  const open = h("p", h("a", { href: link("changes", { run: run.id }) }, "See the patch and the commands"));
  return changes?.merged && card("Changes", verdict(changes), open);
}

const applyHint = (line) => [h("p.whose", "To apply the patch to your files:"), command(line)];

function whyNone({ workspace, ended }) {
  if (!workspace) return "No worker of this team has a workspace.";
  return ended ? "The run ended before any changes were merged." : "The changes are merged once the tasks have ended.";
}

function verdict({ files: all, file_count: count, check, conflicts, changed_tests: tests }) {
  const sum = (key) => all.reduce((total, each) => total + each[key], 0);
  const failure = check?.exit_code == null ? "check failed" : `check failed with exit code ${check.exit_code}`;
  return [
    h(
      "p.verdict",
      h("b", count ? `${counted(count, "file")} changed` : "No file was changed"),
      count > 0 && count === all.length && tally({ added: sum("added"), removed: sum("removed") }),
      check ? badge(check.passed ? "succeeded" : "failed", check.passed ? "check passed" : failure) : null,
      check ? h("code", visible(check.command)) : badge("pending", "no check was run"),
    ),
    conflicts.length > 0 && h("p.problem", h("b", "Still in conflict: "), visible(conflicts.join(", "))),
    tests.length > 0 && h("p.reason", h("b", "Tests that were changed or deleted: "), visible(tests.join(", "))),
  ];
}

function tally({ added, removed }) {
  return h("span.tally", h("span.added", `+${number(added)}`), h("span.removed", `\u2212${number(removed)}`));
}

function files(run, { files: all, file_count: count }) {
  let room = OPEN_LINES;
  return [
    all.map((each) => file(run, each, (room -= each.lines.length) >= 0)),
    count > all.length && h("p.quiet", `And ${counted(count - all.length, "more file")}. `, wholePatch()),
  ];
}

const wholePatch = () => [h("code", "chargehand show --json"), " has the whole patch."];

/** The lines of a closed file are not drawn, so that a large patch stays quick. */
function file(run, each, usual) {
  const key = `${run.id} ${each.path}`;
  const open = toggled.get(key) ?? usual;
  const ontoggle = ({ target }) => target.open !== open && (toggled.set(key, target.open), redraw());
  const row = ([sign, old, now, said]) =>
    h(
      ".diff-line",
      { class: SIGNS[sign] },
      h("span.figure", { "aria-hidden": "true" }, old),
      h("span.figure", { "aria-hidden": "true" }, now),
      h("span.sign", sign !== "@" && sign),
      h("span", visible(said)),
    );
  return h(
    "details.file",
    { key, open, ontoggle },
    h(
      "summary",
      h("code", each.old_path && `${visible(each.old_path)} → `, visible(each.path)),
      each.test && badge("partial", "test"),
      h("small", each.status),
      each.added + each.removed > 0 && tally(each),
    ),
    open && each.lines.length > 0 && h(".diff", each.lines.map(row)),
    open && each.more > 0 && h("p.quiet", `And ${counted(each.more, "more line")}. `, wholePatch()),
  );
}

/** A check's verdict is at the end of its output. */
function ending(output) {
  const after = (element, fresh) => fresh && (element.scrollTop = element.scrollHeight);
  return h("pre.text", { after, tabindex: 0 }, visible(output) || "(no output)");
}

function commandRow({ task, command: line, exit_code: code, step, output }) {
  return h(
    "li.step",
    h(
      "details",
      h(
        "summary",
        icon(code === 0 ? "succeeded" : "failed"),
        h("code.gist", visible(line)),
        h("small", code == null ? "killed" : `exit code ${code}`),
      ),
      text(`$ ${line}\n${output ?? ""}`),
      h("h5", h("a", { href: panel({ task, step }) }, `Open it in task ${task}`)),
    ),
  );
}
