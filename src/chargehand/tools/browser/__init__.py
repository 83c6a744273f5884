"""The `browser` tools. Only `toolset` and `access` may be imported without the `browser` extra."""
