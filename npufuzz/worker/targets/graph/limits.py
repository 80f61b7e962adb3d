"""The ops and cases that a graph cannot express."""

from dataclasses import replace

import torch

from npufuzz.common.model.errors import CannotExpress
from npufuzz.common.model.target import Capabilities, TargetInfo
from npufuzz.worker.execution.target import Job
from npufuzz.worker.targets.graph.route import Route
from npufuzz_strategies.model.case import leaves
from npufuzz_strategies.registry import OpSpec, catalogue
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

# A graph cannot hold a seed, so its random samples never repeat.
_SEEDED = ("sampling", "choices")
_ABOUT_STORAGE = (
    "sym_stride",
    "sym_storage_offset",
    "sym_is_contiguous",
    "empty_strided",
    "resize_",
)


def _has_graph(spec: OpSpec, *, leaves_torch: bool) -> bool:
    if spec.family == "streams":
        return False
    if spec.family in _SEEDED and spec.policy.properties:
        return False
    # torch's tracer does not record what a fused optimiser writes.
    return not (leaves_torch and (spec.name in _ABOUT_STORAGE or spec.name.startswith("_fused_")))


def capabilities_of(route: Route, device: TargetInfo) -> Capabilities:
    # An op with a stand-in on the CPU is a device's own.
    specs = [s for s in catalogue().values() if not s.reference or device.device_type != "cpu"]
    ops = frozenset(s.name for s in specs if _has_graph(s, leaves_torch=route.leaves_torch))
    common = replace(device.capabilities, ops=ops, torch_kernels=False, graphs=True)
    if route.leaves_torch:
        return replace(common, variants=("functional", "inplace"), views=False, chain_share=0.3)
    # A lone op mostly calls the eager kernel, and so tests little.
    return replace(common, generates_code=True, chain_share=0.5)


def check_expressible(job: Job, info: TargetInfo, route: Route) -> None:
    case = job.case
    info.capabilities.check(case)
    if len(case.steps) > 1 and any(catalogue()[step.op].policy.canonical for step in case.steps):
        raise CannotExpress("a factorisation is compared alone")
    results = [output.tensor for output in job.expected]
    dtypes = {*(t.dtype for t in case.tensors.values()), *(DTYPE_NAMES[r.dtype] for r in results)}
    if missing := sorted(dtypes.intersection(info.profile.missing_dtypes)):
        raise CannotExpress(f"the target has no {missing[0]}")
    for name, tensor in case.tensors.items():
        if any(tensor.shape[axis] < 2 for axis in tensor.dynamic):
            raise CannotExpress("a dynamic size is taken to be at least 2")
        if tensor.constant and not route.leaves_torch and name in job.written:
            raise CannotExpress("a constant is not written to")
    if info.profile.narrows_int64:
        wide = (
            t for t in (*job.buffers.values(), *results) if t.dtype == torch.int64 and t.numel()
        )
        arguments = leaves([(*step.args, *step.kwargs.values()) for step in case.steps])
        # A slice's end is clamped.
        numbers = [each for each in arguments if isinstance(each, int) and case.op != "slice"]
        numbers += [int(bound) for each in wide for bound in each.aminmax()]
        if any(not -(2**31) <= number < 2**31 for number in numbers):
            raise CannotExpress("the target computes int64 in 32 bits")
