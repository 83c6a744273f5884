"""One function for each subcommand. It takes the parsed arguments and the streams, and returns the exit code."""
