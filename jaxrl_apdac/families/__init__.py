"""The families of environments. Each has a folder here, and one line in `registry`."""
