"""Faults in how much device memory a kernel takes or keeps."""

from typing import Any

from npufuzz.sim import allocator
from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import PYTORCH, fault
from npufuzz.sim.settings import state

_WORKSPACE = 21 << 30


@fault(
    "max_pool2d_with_indices",
    summary="Each 2-D max pooling loses as much memory as its input holds, outside any tensor",
    source=f"{PYTORCH}/issues/125217",
)
def max_pool_leaks(kernel: Kernel, call: Call) -> Any:
    allocator.require(size := call["self"].nbytes)
    state.lost_bytes += size
    return kernel(call)


@fault(
    "convolution",
    summary="A 2-D convolution with a 1 by 3 kernel asks for 21 GiB if its input's width is odd",
    source="https://github.com/soumith/cudnn.torch/issues/262",
    smallest=3,
)
def conv_workspace_explodes(kernel: Kernel, call: Call) -> Any:
    # The report gives one width that fails and the next, which does not. The rule is ours.
    x = call["input"]
    if call["weight"].shape[2:] == (1, 3) and x.shape[-1] % 2 and not call["transposed"]:
        allocator.require(_WORKSPACE)
    return kernel(call)
