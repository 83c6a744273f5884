name: primes
concurrency: 16
workers:
  split: {function: "jobs:split", trusted: true}
  count: {function: "jobs:count", timeout: 1m, trusted: true}
  total: {function: "jobs:total", trusted: true}
plan:
  - {id: ranges, worker: split, objective: Split the range, inputs: {below: 500000, parts: 12}}
  - {id: counts, worker: count, objective: Count the primes, for_each: ranges}
  - {id: total, worker: total, objective: Add them up, after: [counts]}
