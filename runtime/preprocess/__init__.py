"""Resizing and cropping frames for the networks, on the host or on a GPU."""
