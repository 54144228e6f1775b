"""Several sources through one chain: read ahead, put on ticks, batched and reported."""
