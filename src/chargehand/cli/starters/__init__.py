"""The teams that `init` copies, a folder each."""
