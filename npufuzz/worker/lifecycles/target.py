"""What lifecycles need of each kind of target."""

import sys
from functools import partial

import torch

from npufuzz.worker.execution.target import Target
from npufuzz.worker.lifecycles.adapter import Side
from npufuzz.worker.lifecycles.run import LifecycleTarget
from npufuzz.worker.targets.eager.torch_device import TorchDevice
from npufuzz.worker.targets.framework.target import FrameworkTarget
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.formats import FORMATS
from npufuzz_strategies.model.lifecycles.tables import TORCH


def lifecycle_target_of(target: Target) -> LifecycleTarget | None:
    """None for graphs, which hold no objects, and for a library of kernels, which moves none."""
    info = target.info
    features = set(DTYPES).difference(info.profile.missing_dtypes)
    if isinstance(target, TorchDevice) and not info.runtime:
        features -= set() if info.profile.casts_to_float64 else {"float64"}
        features |= {"format"} if info.capabilities.formats.keys() >= FORMATS.keys() else set()
        features |= {"shorthand"} if hasattr(torch.Tensor, info.device_type) else set()
        names = {"device": target.device, "torch_npu": sys.modules.get("torch_npu")}
        return LifecycleTarget(
            framework=TORCH,
            device_type=info.device_type,
            side=Side(names=names, finish=target.finish),
            features=frozenset(features),
            prepare_for=target.formats.prepare_for,
        )
    if not isinstance(target, FrameworkTarget):
        return None
    return LifecycleTarget(
        framework=target.framework.name,
        device_type=info.device.lower(),
        side=Side(names={target.framework.name: target.package}),
        features=frozenset(features),
        explain=partial(target.framework.refusals.verdict, taken=True),
    )
