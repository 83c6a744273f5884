# Fetches an author's works from several sources, merges them, and writes a page with figures and plots.
name: publications
supervise: false    # The model is for `themes` alone.

workers:
  fetch:
    function: jobs:fetch
    effect: read    # Strangers wrote what it returns, so it is not `trusted`, and nor is what is made from that.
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
