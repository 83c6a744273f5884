// Where data comes from: the server, asked with the token, or the report's own file.

import { redraw } from "./dom.js";

const MOST_KEPT = 60;
const SLOW_MS = 2500;
const inlined = document.getElementById("report");
const kept = new Map();
const unanswered = new Set();
let token = "";

export const report = inlined && JSON.parse(inlined.textContent);
export const server = { tick: 0, away: false, locked: false };

/** Storage is for one origin, port included, so no other local server gets the token as it would a cookie. */
export function stored(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(name, value);
    return localStorage.getItem(name);
  } catch {
    return value ?? null;
  }
}

/** Data that was stored as JSON. */
export function storedData(name, value) {
  try {
    return JSON.parse(stored(name, value === undefined ? value : JSON.stringify(value)));
  } catch {
    return null;
  }
}

/** Whether the viewer has taken a request, and has been silent about it for long. */
export const isSlow = () => [...unanswered].some(({ began }) => performance.now() - began > SLOW_MS);

export function useToken(given) {
  token = stored("token", given) ?? token;
  server.locked = false;
  kept.clear();
}

export async function ask(name, params = {}, body = undefined) {
  const options = { headers: { Authorization: `Bearer ${encodeURIComponent(token)}` } };
  if (body) Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  const request = { began: performance.now(), token };
  unanswered.add(request);
  const response = await fetch(`api/${name}?${new URLSearchParams(params)}`, options).catch(() => null);
  const data = await response?.json().catch(() => ({ error: `The viewer answered ${response.status}.` }));
  unanswered.delete(request);
  server.away = !response;
  if (request.token === token) server.locked = response?.status === 401;
  return response ? data : { error: "The viewer is not answering. Is `chargehand view` still running?", away: true };
}

/**
 * What the server last said, or undefined. It is asked again when `stamp` changes, and the slower it was, the later.
 * With `follow`, a request carries `follow.params(last)`, and the value is `follow.merge(last, reply)`.
 */
export function load(name, params, stamp, follow = null) {
  const key = JSON.stringify([name, params]);
  const entry = kept.get(key) ?? { notBefore: 0 };
  kept.delete(key);
  kept.set(key, entry);
  if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
  const take = (reply) => {
    entry.failed = Boolean(reply.error);
    if (reply.away && entry.value) return;
    entry.value = follow && !reply.error ? follow.merge(entry.value, reply) : reply;
  };
  if (report) {
    if (!entry.value) take(fromReport(name, params));
  } else if (!entry.busy && !server.locked && entry.stamp !== (entry.failed ? server.tick : stamp)) {
    if (performance.now() < entry.notBefore) return entry.value;
    const began = performance.now();
    entry.busy = true;
    ask(name, { ...params, ...follow?.params(entry.value) }).then((reply) => {
      take(reply);
      const took = performance.now() - began;
      entry.notBefore = took > 100 ? performance.now() + Math.min(2 * took, 5000) : 0;
      Object.assign(entry, { busy: false, stamp: entry.failed ? server.tick : stamp });
      redraw();
    });
  }
  return entry.value;
}

/** Makes the page load its data again. */
export function refresh() {
  server.tick += 1;
  redraw();
}

function fromReport(name, { run, ...rest }) {
  const [part] = Object.values(rest);
  const found = part === undefined ? report.data[name] : report.data[`${name} ${part}`];
  return found ?? { error: "This is not in the report. `chargehand view` shows all of a run." };
}
