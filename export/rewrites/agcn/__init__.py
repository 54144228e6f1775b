"""Rewrites of 2s-AGCN."""
