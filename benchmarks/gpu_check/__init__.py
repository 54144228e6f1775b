"""What needs a real GPU, in steps that fit a short visit to one."""
