"""A card that one op kills for good, for every process."""

from pathlib import Path

from overriding import override

_FAULT = "npuSynchronizeDevice failed, error code is 507015: aicore error"


@override("exp")
def _exp(kernel, x):
    Path("card-is-dead").touch()
    raise RuntimeError(_FAULT)


@override("_to_copy")
def _copy(kernel, *args, **kwargs):
    if Path("card-is-dead").exists():
        raise RuntimeError(_FAULT)
    return kernel(*args, **kwargs)
