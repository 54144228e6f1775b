"""What single parts cost: a network, an output, a training step, a frame on the GPU path."""
