"""The PyTorch networks as published, and checkpoint loading."""
