// The address holds all that a page shows, as in #/timeline?run=pr-12&task=auth, so every view is a link.

export function route() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  return { ...Object.fromEntries(new URLSearchParams(query)), page: path };
}

export function link(page, params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value != null)).toString();
  return `#/${page}${query && "?"}${query}`;
}

/** This page with some of its parameters changed. Null removes one. */
export function here(changes) {
  const { page, ...params } = route();
  return link(page, { ...params, ...changes });
}

/** This page with one thing open in the side panel, or with none. */
export function panel(what = {}) {
  return here({ task: null, cite: null, group: null, step: null, layer: null, shown: null, ...what });
}

/** For a filter, whose every keystroke should not be a step of the history. */
export function amend(changes) {
  location.replace(here(changes));
}
