"""Imported by the fork server, so that a worker starts with torch loaded."""

import importlib
import os

os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"

for _module in (
    "npufuzz.cli",
    "npufuzz.worker.process",
    "npufuzz.worker.serving",
    "npufuzz.targets.sim",
    # The first backward pass would import it, in every new worker.
    "torch.fx.experimental.symbolic_shapes",
):
    importlib.import_module(_module)
importlib.import_module("npufuzz.worker.describing").describe_ops()
