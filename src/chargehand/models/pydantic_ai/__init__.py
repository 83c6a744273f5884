"""The adapter for the other APIs, through `pydantic_ai.direct`. None of its types leaves this package."""
