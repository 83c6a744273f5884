name: NAME
workers:
  echo: {function: "jobs:echo"}
  gated: {function: "jobs:gated"}
  far: {function: "jobs:gated", pool: far}
  fragile: {function: "jobs:fragile", attempts: 1}
  ask: {function: "jobs:ask"}
  greet: {function: "jobs:greet"}
  clerk: {description: Looks in the vault., model: "openai:stand-in", tools: ["jobs:peek"], pool: vault}
