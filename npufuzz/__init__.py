"""A differential fuzzer for PyTorch accelerator back ends. Importing it skips torch."""

from npufuzz.targets.profile import Profile, register_device

__all__ = ["Profile", "register_device"]
