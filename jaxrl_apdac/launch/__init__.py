"""Planning a run, training it and evaluating it, from a command or from a program."""
