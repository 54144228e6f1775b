"""A bundle on the device: its manifest and files, and its models, loaded and self-checked."""
