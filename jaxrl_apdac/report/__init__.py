"""Figures, tables and a page from a folder of runs."""
