"""Adds a character to `calls.txt` for each call of the software NPU's `exp`."""

from pathlib import Path

from npufuzz.sim import planting


def counted(kernel, call):
    with Path("calls.txt").open("a") as file:
        file.write(".")
    return kernel(call)


planting.planted.append(planting.Fault("counted", "", None, ("exp",), counted))
