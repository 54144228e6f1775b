"""Accuracy on held-out data: of trained networks, of INT8, and of events."""
