"""Outputs to files: whole at the end of a run on files, and growing during a live run."""
