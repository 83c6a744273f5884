# A writer drafts, and a critic sends the draft back until it is good enough.
name: critic
supervise: false
budget: {tokens: 50000}

workers:
  writer:
    description: Writes short notices.
    instructions: Write in plain words, and reply with only the notice.
    context: curated  # It is shown the goal of the run, and not only its task.
  editor:
    description: Judges notices.
    instructions: >-
      A notice is ok if it has at most three sentences, and says what happens and when.
      If it is not, say what to change.
  publisher: {function: "publish:publish"}

plan:
  - {id: draft, worker: writer, objective: Write the notice that the team's goal asks for.}
  # The editor is asked for `ok` and for feedback, which the writer gets with its last draft.
  - {id: critic, worker: editor, objective: Judge the notice., after: [draft], repeat: {from: draft, until: ok, max: 3}}
  # This waits for the whole loop, and is skipped if the editor never accepts a draft.
  - {id: notice, worker: publisher, objective: Publish the notice., after: [draft]}
