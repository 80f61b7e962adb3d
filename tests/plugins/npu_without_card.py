"""Stands in for a working torch_npu, so that `--target npu` runs its real path."""

from npufuzz import sim

sim.install()
