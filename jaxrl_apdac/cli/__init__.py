"""One module per command: flags, messages and exit codes."""
