"""Decides the next call of an attempt: a model turn, a tool call or a guardrail check."""
