// The form for an output that has a shape, and the JSON that its fields make.

import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";

const NUMBERS = {
  integer: [/^-?(0|[1-9]\d*)$/, "a whole number"],
  number: [/^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/, "a number, such as 12.5"],
};
const KINDS = { integer: "whole number", number: "number", lines: "one on each line", json: "JSON" };

const labelOf = (field) => visible(field.path.join(" › ")) || "Answer";
const keyOf = (field) => JSON.stringify(field.path);

/** `values` has what is typed in each field, and `change` is given the new `values`. */
export function form(fields, values, change) {
  const draw = (field) => {
    const value = values[keyOf(field)] ?? "";
    const oninput = (event) => change({ ...values, [keyOf(field)]: event.target.value });
    const props = { value, oninput, "aria-label": labelOf(field), "aria-required": String(field.required) };
    const notes = [field.format ?? KINDS[field.input], !field.required && ifEmpty(field)].filter(Boolean).join(", ");
    return h(
      "label.field",
      { key: keyOf(field) },
      h("span", h("b", labelOf(field)), notes && h("small", visible(notes))),
      input(field, props),
      field.hint && h("small", visible(field.hint)),
      /^[[{]/.test(field.example) && h("small", "Like ", h("code", visible(field.example))),
    );
  };
  return h(".form", fields.map(draw));
}

function ifEmpty(field) {
  const label = field.choices?.find(([, value]) => value === field.default)?.[0] ?? field.default;
  return label ? `${label} if left empty` : "optional";
}

function input(field, props) {
  if (field.input === "choice") {
    const options = [["", ""], ...field.choices].map(([label, value]) => h("option", { value }, visible(label)));
    return h("select", props, options);
  }
  if (Object.hasOwn(NUMBERS, field.input)) return h("input", { ...props, autocomplete: "off" });
  const rows = Math.min(10, props.value.split("\n").length + Number(field.input !== "text"));
  return h("textarea", { ...props, rows, class: field.input === "json" ? null : "words" });
}

/** `{ json }`, or `{ problem }`. It is joined as text, since JavaScript would round a long number. */
export function formJson(fields, values) {
  const root = new Map();
  for (const field of fields) {
    const { json, problem } = fieldJson(field, values[keyOf(field)] ?? "");
    if (problem) return { problem: `"${labelOf(field)}" ${problem}, so nothing was sent.` };
    if (!field.path.length) return { json };
    let parent = root;
    for (const name of field.path.slice(0, -1)) {
      if (!(parent.get(name) instanceof Map)) parent.set(name, new Map());
      parent = parent.get(name);
    }
    if (json) parent.set(field.path.at(-1), json);
  }
  if (!fields.some((field) => values[keyOf(field)]?.trim())) return { problem: "The form is empty, so nothing was sent." };
  const joined = (value) =>
    value instanceof Map ? `{${[...value].map(([name, each]) => `${JSON.stringify(name)}:${joined(each)}`)}}` : value;
  return { json: joined(root) };
}

function fieldJson(field, typed) {
  const text = typed.trim();
  if (!text) return field.required ? { problem: "is empty" } : { json: field.blank };
  if (field.input === "text") return { json: JSON.stringify(typed) };
  if (field.input === "lines") return { json: JSON.stringify(text.split(/\s*\n\s*/)) };
  if (Object.hasOwn(NUMBERS, field.input)) {
    const [pattern, what] = NUMBERS[field.input];
    return pattern.test(text) ? { json: text } : { problem: `must be ${what}` };
  }
  try {
    JSON.parse(text);
    return { json: text };
  } catch {
    return { problem: "is not valid JSON" };
  }
}
