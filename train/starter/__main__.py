import torch

from .stages import main

# Denormal gradients are very slow on a CPU. The setting is the whole process's.
torch.set_flush_denormal(True)
main()
