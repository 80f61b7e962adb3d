"""Another process takes memory just while `tanh` runs, which looks like a leak."""

import os
from pathlib import Path

import torch

from npufuzz.sim import planting

# Only the first worker meets it, so that no fresh one can confirm the leak.
_MARK = Path("neighbour_was_here")
_real, _taken = torch.npu.mem_get_info, [0]


def while_it_computes(kernel, call):
    if not _MARK.exists():
        _MARK.write_text(str(os.getpid()))
    _taken[0] += 4096 * (_MARK.read_text() == str(os.getpid()))
    return kernel(call)


torch.npu.mem_get_info = lambda: (_real()[0] - _taken[0], _real()[1])
planting.planted.append(planting.Fault("neighbour", "", None, ("tanh",), while_it_computes))
