"""Run the kernels that FlagGems has for NVIDIA's cards, which are its general ones, on the CPU."""

import functools
import importlib
import sys

import torch


def _is_cuda(tensor: torch.Tensor) -> bool:
    """Some wrappers refuse any other tensor. Only they are told so, and torch is not."""
    asker = sys._getframe(1).f_globals.get("__name__", "")
    return tensor.device.type == "cuda" or asker.partition(".")[0] == "flag_gems"


@functools.cache
def move_to_the_cpu() -> None:
    module = functools.partial(importlib.import_module, package="flag_gems")
    module(".runtime").device.name = "cpu"
    for name, each in list(sys.modules.items()):
        for key in ("device", "device_") if name.partition(".")[0] == "flag_gems" else ():
            if isinstance(vars(each).get(key), str):
                setattr(each, key, "cpu")
    torch.Tensor.is_cuda = property(_is_cuda)  # type: ignore[assignment]
    # Both keep compiled kernels, and there are none.
    launchers = module(".utils.libentry")
    launchers.LibEntry.run = lambda self, *args, **kwargs: self.fn.run(*args, **kwargs)
    del launchers.LibTuner.run
    # Triton 3.9 has no block pointers.
    module(".utils.codegen_config_utils").get_codegen_config().prefer_block_pointer = False
