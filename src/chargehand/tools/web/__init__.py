"""The `fetch` and `web_search` tools."""
