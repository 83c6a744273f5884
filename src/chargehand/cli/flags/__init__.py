"""The flags of each subcommand. They import nothing of the library, so that `--help` is quick."""
