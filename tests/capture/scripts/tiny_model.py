"""A small language model and a small convolutional network. Arguments: the device, an ending."""

import os
import sys

import torch
import torch.nn.functional as F
from torch import nn

device, ending = [*sys.argv[1:], ""][:2]
torch.manual_seed(0)
table, norm, head = nn.Embedding(5003, 24), nn.LayerNorm(24), nn.Linear(24, 5003)
images = nn.Sequential(nn.Conv2d(3, 40, 1, stride=2), nn.BatchNorm2d(40), nn.ReLU(inplace=True))
nn.ModuleList([table, norm, head, images]).to(device)
tokens = torch.tensor([[4321, 1234, 2718, 3141] * 8]).to(device)
labels = tokens.masked_fill(tokens == 3141, -100)
for _ in range(3):
    logits = head(norm(table(tokens)) * 0.123456789)
    F.cross_entropy(logits.flatten(0, 1), labels.flatten()).backward()
images(torch.randn(2, 3, 96, 96).to(device)).mean().backward()
torch.special.bessel_j0(logits.detach()[0, 0])

if ending == "raise":
    raise ValueError("the script's own error")
if ending == "abort":
    os.abort()
