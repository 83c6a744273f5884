"""The `write_file` tool, and its undo."""
