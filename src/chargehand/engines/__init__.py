"""Run the core's commands and feed events back. An engine holds no policy."""
