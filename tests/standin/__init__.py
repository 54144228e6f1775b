"""A CUDA driver and a TensorRT that run on the CPU. README.md here says what they prove."""
