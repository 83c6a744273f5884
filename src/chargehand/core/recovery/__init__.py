"""Decides what follows a failure: a retry, a restart, a question to a person or a rollback."""
