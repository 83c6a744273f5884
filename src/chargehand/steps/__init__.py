"""What a command does: brief a worker, take a model's turn, call a tool or a function, check the result."""
