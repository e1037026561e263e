"""What a person sees of a run, whether a command or a program started it."""
