"""The families of environments, and the methods that train on each."""
