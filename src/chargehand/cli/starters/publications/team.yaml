# Fetches an author's works from several sources, merges them, and writes a page with figures and plots.
name: publications
supervise: false    # Only `themes` uses the model.

workers:
  fetch:
    function: jobs:fetch
    effect: read    # The records come from outside, so they and all results made from them are untrusted.
    rate: {calls: 2, per: 1s}
    timeout: 30s
  analyse: {function: jobs:analyse}
  themes: {description: Names the themes of a body of work., evidence: off}
  titles: {function: jobs:titles}
  page: {function: page:write}

plan:
  - {id: index, worker: fetch, objective: Fetch, inputs: {source: index.json}}
  - {id: library, worker: fetch, objective: Fetch, inputs: {source: library.json}}
  - {id: preprints, worker: fetch, objective: Fetch, inputs: {source: preprints.json}}
  - {id: figures, worker: analyse, objective: Merge and count, after: [index, library, preprints], inputs: {author: Author A}}
  - {id: titles, worker: titles, objective: List the titles, after: figures}
  - {id: themes, worker: themes, objective: "In one sentence, what are these papers about?", after: titles}
  - {id: page, worker: page, objective: Write the page, after: [figures, themes]}
