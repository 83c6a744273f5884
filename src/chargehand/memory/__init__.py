"""What one run records for later runs, and what it recalls from earlier ones."""
