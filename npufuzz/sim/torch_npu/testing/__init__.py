"""The stand-in for `torch_npu.testing`: what its operator tests are written with."""
