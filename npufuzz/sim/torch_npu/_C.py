"""The stand-in for torch_npu's compiled module."""

from npufuzz.sim.settings import state


def _npu_getOption(name: str) -> bytes | None:
    if name != "ALLOW_INTERNAL_FORMAT":
        return None
    return b"enable" if state.allow_internal_format else b"disable"
