"""A task that trains in milliseconds, with a batch norm, padded arrays and a counted loss."""

import numpy as np
import torch
from torch import nn

from actedge.train.processes import divisor


class ToyExamples:
    def __len__(self):
        return 10

    def example(self, index, rng):
        image = rng.normal(index / 5, 1, (3, 4, 4)).astype(np.float32)
        return {"image": image, "targets": np.full(index % 3, 1 + index / 5, np.float32)}


class ToyTask:
    def __init__(self, scores=(), dropout=0.0):
        torch.manual_seed(0)
        self.network = nn.Sequential(
            nn.Conv2d(3, 8, 3, bias=False).to(memory_format=torch.channels_last),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.Conv2d(8, 2, 2).to(memory_format=torch.channels_last),
            nn.Flatten(),
            nn.Dropout(dropout),
        )
        self.examples = ToyExamples()
        self.scores = list(scores)
        self.validated = []

    def loss(self, batch):
        targets = batch["targets"]
        errors = self.network(batch["image"])[:, : targets.shape[1]].float() - targets
        return {"error": (errors.square() * (targets > 0)).sum() / divisor((targets > 0).sum())}

    def validate(self):
        self.validated.append({k: v.clone() for k, v in self.network.state_dict().items()})
        return {"score": self.scores.pop(0)} if self.scores else {}
