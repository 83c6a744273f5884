// Formats numbers, times and names as text.

const NONE = "–";

export const number = (value) => (value == null ? NONE : value.toLocaleString("en-US", { maximumFractionDigits: 2 }));
export const percent = (share) => (share == null ? NONE : `${Math.round(share * 100)}%`);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const dollars = (usd) => (usd == null ? NONE : `$${usd.toFixed(usd >= 1 || !usd ? 2 : 4)}`);

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 0.9995) return `${Math.round(Math.max(seconds, 0) * 1000)}ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  const whole = Math.max(60, Math.floor(seconds)); // Rounded as the server rounds it in the diagnosis.
  const two = (value) => String(Math.floor(value)).padStart(2, "0");
  if (whole < 3600) return `${Math.floor(whole / 60)}m${two(whole % 60)}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h${two((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 86400)}d${two((whole % 86400) / 3600)}h`;
}

export function when(at) {
  return new Date(at * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** Spells out control codes and the marks that reorder or hide text, so that a person sees what they approve. */
export function visible(text) {
  const hidden = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
  const spelt = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(hidden, (found) => found.split("").map(spelt).join(""));
}
