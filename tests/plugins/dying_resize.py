"""Resizing a tensor on the device kills the process."""

import os

import torch

_resize = torch.Tensor.resize_


def resize(tensor, *args, **kwargs):
    if tensor.device.type == "npu":
        os.abort()
    return _resize(tensor, *args, **kwargs)


torch.Tensor.resize_ = resize
