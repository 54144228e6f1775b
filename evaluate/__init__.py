"""Annotation readers, accuracy metrics, and agreement between two runs."""
