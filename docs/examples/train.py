"""Train a small classifier on the NPU. Some labels are padding."""

import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 10))
        self.loss = nn.CrossEntropyLoss()

    def forward(self, x, labels):
        return self.loss(self.layers(x), labels)


model = Classifier().to("npu")
optimiser = torch.optim.AdamW(model.parameters())
for step in range(4):
    x, labels = torch.randn(16, 32), torch.randint(10, (16,))
    labels[:step] = -100
    model(x.to("npu"), labels.to("npu")).backward()
    optimiser.step()
    optimiser.zero_grad()
