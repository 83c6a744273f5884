# A worker with a skill. It is shown the skill's description, and loads the rest when a task calls for it.
# The skill's script runs in the sandbox, which needs Linux and bubblewrap.
name: expenses
workers:
  clerk:
    description: Checks and totals expense claims.
    tools: [{files: claims}]
    skills: skills/
