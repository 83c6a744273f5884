"""The keywords of workers and teams, the files that hold them, and their compilation to a policy."""
