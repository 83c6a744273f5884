// What a person has typed in answer to a request. It is kept in the browser, so that it outlasts a reload.

import { storedData } from "./data.js";

const KEPT_MS = 7 * 24 * 3600 * 1000;
const drafts = new Map();

const kept = () => Object.entries(storedData("drafts") ?? {}).filter(([, draft]) => Date.now() - draft.at < KEPT_MS);

/** `key` has the request's digest, which no request of another run shares, even one with the same id. */
export function draftOf(key, blank) {
  if (!drafts.has(key)) drafts.set(key, { ...blank, ...Object.fromEntries(kept())[key] });
  return drafts.get(key);
}

export function changeDraft(key, changes) {
  Object.assign(drafts.get(key), changes, { at: Date.now() });
  storedData("drafts", { ...Object.fromEntries(kept()), [key]: drafts.get(key) });
}

export function forgetDraft(key) {
  drafts.delete(key);
  storedData("drafts", Object.fromEntries(kept().filter(([other]) => other !== key)));
}
