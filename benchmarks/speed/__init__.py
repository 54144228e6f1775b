"""PyTorch eager, the plain export and actedge, timed side by side."""
