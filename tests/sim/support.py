"""What the tests share. All of it but `same` and `close` needs the device."""

import os
import tempfile
from contextlib import contextmanager

import torch

from npufuzz.sim.casts import get_npu_format, npu_format_cast


def in_format(tensor, format):
    torch.npu.config.allow_internal_format = True
    result = npu_format_cast(tensor.to("npu"), format)
    assert get_npu_format(result) == format
    return result


def on_npu(function, *args, **kwargs):
    """Call with every tensor moved to the device, and bring the result back."""

    def moved(value):
        return value.to("npu") if isinstance(value, torch.Tensor) else value

    result = function(*map(moved, args), **{key: moved(value) for key, value in kwargs.items()})
    assert result.device.type == "npu"
    return result.cpu()


def same(actual, expected):
    actual, expected = actual.detach().cpu(), expected.detach().cpu()
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (actual, expected)
    assert ((actual == expected) | (actual.isnan() & expected.isnan())).all(), (actual, expected)


def close(actual, expected, tolerance=1e-5):
    actual, expected = actual.detach().cpu().double(), torch.as_tensor(expected).detach().double()
    assert actual.shape == expected.shape, (actual, expected)
    assert torch.allclose(actual, expected, tolerance, tolerance, True), (actual, expected)


@contextmanager
def native_output():
    """Collects what reaches descriptors 1 and 2; the yielded list is filled on exit."""
    lines = []
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with tempfile.TemporaryFile("w+") as file:
        for descriptor in originals:
            os.dup2(file.fileno(), descriptor)
        try:
            yield lines
        finally:
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)
            file.seek(0)
            lines.extend(file.read().splitlines())
