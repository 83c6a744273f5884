"""Parses and validates the plans that models and users write."""
