"""Checks quotes, citations and extracted values against what a worker was shown."""
