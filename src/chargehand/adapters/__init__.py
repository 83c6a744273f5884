"""Runs other frameworks' agents, commands and remote agents as function workers."""
