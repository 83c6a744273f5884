name: crew
workers:
  echo: {function: "jobs:echo", thread: true}
  book: {function: "jobs:echo", undo: "jobs:unbook", thread: true}
  fragile: {function: "jobs:fragile", attempts: 1, thread: true}
  ask: {function: "jobs:ask", thread: true}
  gated: {function: "jobs:gated"}
  noisy: {function: "jobs:noisy"}
  noisy_thread: {function: "jobs:noisy", thread: true}
  noisy_async: {function: "jobs:noisy_async"}
  item: {function: "jobs:item"}
  stuck: {function: "jobs:stuck"}
  straggler: {function: "jobs:straggler", thread: true}
  human: {person: true, description: Decides.}
