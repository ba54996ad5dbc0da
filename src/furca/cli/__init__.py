"""The `furca` command: parse arguments and print."""
