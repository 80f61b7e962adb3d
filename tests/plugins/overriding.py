"""Replace kernels of the software NPU from outside, as a vendor's tests would."""

import warnings

import torch

from npufuzz.sim import run_kernel

_library = torch.library.Library("aten", "IMPL")


def override(name):
    def register(wrapper):
        def kernel(*args, **kwargs):
            return wrapper(lambda *a, **k: run_kernel(name, *a, **k), *args, **kwargs)

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _library.impl(name, kernel, "PrivateUse1", allow_override=True)

    return register
