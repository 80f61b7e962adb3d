"""Train a small model on the NPU. Each argument switches something on."""

import hashlib
import random
import sys
import threading

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 40), nn.Linear(40, 16)

    def forward(self, x):
        return x + self.down(torch.tanh(self.up(self.norm(x))))  # the block's line


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.drop = nn.Embedding(50, 16), nn.Dropout(0.1)
        self.layers = nn.ModuleList(Block() for _ in range(3))
        self.head = nn.Linear(16, 50, bias=False)

    def forward(self, tokens):
        x = self.drop(self.embed(tokens))
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


def train(switches):
    torch.manual_seed(0)
    random.seed(0)
    model = Net().to("npu")
    options = {"fused": True} if "fused" in switches else {"foreach": "single" not in switches}
    optimiser = torch.optim.AdamW(model.parameters(), **options)
    for step in range(3):
        if step == 2 and "outlier" in switches:
            model.layers[1].up.bias.data[7] = 1234.5678
            model.layers[1].up.bias.data[8] = 3e9
        tokens = torch.randint(50, (2, 5)).to("npu")
        with torch.autocast("npu", torch.bfloat16, enabled="autocast" in switches):
            loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    state = [*model.parameters(), torch.rand(1), torch.rand(1, device="npu")]
    data = b"".join(each.detach().cpu().numpy().tobytes() for each in state)
    print("hash", hashlib.sha256(data).hexdigest(), random.random(), sys.argv[1:])


if __name__ == "__main__":
    if "thread" in sys.argv:
        threading.Thread(target=train, args=[sys.argv]).start()
    else:
        train(sys.argv)
