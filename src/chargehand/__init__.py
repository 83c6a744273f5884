"""Supervisor-worker LLM agents."""
