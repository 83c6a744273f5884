# Three levels of teams under one budget and one journal: the editor, the city team and the council team.
name: newsroom
instructions: Write the front page, in three sentences.
cite: true
budget: {tokens: 200000}

x-reporter: &reporter
  tools: [{files: wire}]
  search_first: true
  evidence: required

workers:
  weather: {<<: *reporter, description: Reports the forecast.}
  city:
    description: The city desk.
    cite: true
    workers:
      transport: {<<: *reporter, description: Reports on buses and roads.}
      council:
        description: The council beat.
        cite: true
        workers:
          votes: {<<: *reporter, description: Reports the council's decisions.}
          money: {<<: *reporter, description: Reports what things cost.}
        plan:
          - {id: vote, worker: votes, objective: "What did the council vote to build?"}
          - {id: cost, worker: money, objective: "What will the library cost?"}
    plan:
      - {id: council, worker: council, objective: "What will the council build, and at what cost?", scope: council.md}
      - {id: buses, worker: transport, objective: "What changes for the buses?"}

# Leave out a team's plan, and its supervisor writes one.
plan:
  - {id: city, worker: city, objective: "What is the news from the council and about the buses?"}
  - {id: weather, worker: weather, objective: "What is the forecast for tomorrow?"}
