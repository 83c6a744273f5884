"""The full-text index of a folder, and the ranking of its passages."""
