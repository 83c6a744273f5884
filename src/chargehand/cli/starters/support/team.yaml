# A ticket that a rule can place goes straight to its worker, with no planning call. The planner takes the others.
name: support

routers:
  - rule: {to: staff, objective: lawyer|complaint}
  - rule: {to: billing, objective: refund|invoice|charge}
  - rule: {to: accounts, objective: password|sign in|log in}
  # - classifier    # Routes by meaning, and learns from past runs. It needs the `routing` extra.

x-agent: &agent
  search_first: true
  evidence: required

workers:
  billing: {<<: *agent, description: Answers questions about payments., tools: [{files: help/billing}]}
  accounts: {<<: *agent, description: Answers questions about signing in., tools: [{files: help/accounts}]}
  staff: {description: Takes complaints and legal matters., person: true}
