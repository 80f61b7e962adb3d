"""Kernels written without sight of `check_kernel`: correct ones, cheats and honest bugs."""
