"""Labelled material as users have it, read into one form."""
