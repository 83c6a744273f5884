"""Turns a file into a `Document` of text. Each format imports its library when first used."""
