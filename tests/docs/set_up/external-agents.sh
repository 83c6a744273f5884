printf 'from pydantic_ai import Agent\npoet = Agent()\n' > bots.py
mkdir -p .claude/agents
printf -- '---\ndescription: Finds faults.\n---\nBe brief.\n' > .claude/agents/critic.md
