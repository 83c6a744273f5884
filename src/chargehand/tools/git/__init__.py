"""The `git` tools: the changes and the history of a repository, read-only."""
