# A parameter sweep with no model. Each trial has a deadline, and `resume` continues a stopped sweep.
name: sweep
concurrency: 4

workers:
  grid: {function: jobs:grid, trusted: true}
  trial: {function: jobs:trial, timeout: 10s, trusted: true}
  best: {function: jobs:best, trusted: true}

plan:
  - id: grid
    worker: grid
    objective: List the settings
    inputs: {rate: [0.0001, 0.0003, 0.001, 0.003], momentum: [0, 0.5, 0.9, 0.95]}
  - {id: trials, worker: trial, objective: Try this setting, for_each: grid}
  - {id: best, worker: best, objective: Pick the best, after: trials}
