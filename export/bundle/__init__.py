"""What goes into a bundle: checked graphs, the graphs that resize, and the report."""
