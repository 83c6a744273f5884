"""The keywords of workers and teams, the files that hold them, and their compilation for a run.

Start at `worker.py` and `team.py` for the keywords, at `keywords.py` to add one, and at `compile.py` for a run.
"""
