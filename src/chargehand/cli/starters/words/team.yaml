name: starter
workers:
  count:
    function: jobs:count    # module:name, found beside this file
    timeout: 30s
    trusted: true           # the function returns no text from outside sources
  total:
    function: jobs:total
    trusted: true

  # To add a model worker, uncomment this one and the last task of plan.yaml.
  # writer:
  #   description: Writes short, plain summaries.
  #   model: local          # or ollama:MODEL, openai:MODEL, anthropic:MODEL
  #   tools: [{files: .}]   # lets it list, read and search this folder

# With a model for the team too, leave out --plan, and the supervisor plans from your goal.
# model: local
