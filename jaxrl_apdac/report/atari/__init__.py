"""The sections of a report that are particular to Atari."""
