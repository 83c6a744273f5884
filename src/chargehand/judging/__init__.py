"""Compares runs and workers, and scores a team on cases."""
