tasks:
  # These two run side by side.
  - id: first
    worker: count
    objective: Count the words
    inputs: {text: The supervisor owns the goal}
  - id: second
    worker: count
    objective: Count the words
    inputs: {text: Workers own bounded tasks}

  - id: sum
    worker: total
    objective: Add up the counts
    after: [first, second]

  # - {id: summary, worker: writer, objective: Report the total in one sentence, after: [sum]}
