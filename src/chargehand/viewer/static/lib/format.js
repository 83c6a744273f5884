// Formats numbers, times and names as text.

const NONE = "–";

export const number = (value) => (value == null ? NONE : value.toLocaleString("en-US", { maximumFractionDigits: 2 }));
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** A share is never rounded to none or to all, which would hide one failure in a thousand. */
export function percent(share) {
  if (share == null) return NONE;
  if (share > 0 && share < 0.001) return "<0.1%";
  return share > 0.999 && share < 1 ? ">99.9%" : `${Number((share * 100).toFixed(1))}%`;
}

/** An amount has at least two significant digits, so that a cheap call never seems to be free. */
export function dollars(usd) {
  if (usd == null) return NONE;
  if (usd >= 0.99995 || usd <= 0) return usd.toLocaleString("en-US", { style: "currency", currency: "USD" });
  const digits = usd.toFixed(Math.max(4, 1 - Math.floor(Math.log10(usd))));
  return `$${digits.slice(0, 6)}${digits.slice(6).replace(/0+$/, "")}`;
}

/** `usd` is what the priced calls cost. A plus sign marks a figure that leaves out calls with no price. */
export function cost({ usd, unpriced }) {
  if (!unpriced) return dollars(usd);
  return usd ? `${dollars(usd)}+` : "no price";
}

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
