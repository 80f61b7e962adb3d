"""The file `release` names CANN's version. `neg` is wrong before 9.0, and always on a 910A."""

from pathlib import Path

import torch
import torch_npu.utils
from overriding import override

RELEASE = Path("release").read_text()
torch_npu.utils.get_cann_version = lambda part: RELEASE if part == "CANN" else ""


@override("neg")
def _neg(kernel, x):
    mended = RELEASE >= "9.0" and torch.npu.get_device_name(0) != "Ascend910A (simulated)"
    return kernel(x) if mended else kernel(kernel(x))
