"""Budgets, deadlines, circuit breakers, rate limits and adaptive concurrency."""
