"""Which tensors go to INT8, with which ranges and which rounded weights."""
