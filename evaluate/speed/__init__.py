"""FPS, latency, energy, and how many cameras fit."""
