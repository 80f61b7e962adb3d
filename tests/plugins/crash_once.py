"""The fifth call of `abs` of a whole run kills its process, and no other does."""

import os
from pathlib import Path

from overriding import override


@override("abs")
def _abs(kernel, x):
    with Path("calls").open("a") as file:
        file.write(".")
    if len(Path("calls").read_text()) == 5:
        os.abort()
    return kernel(x)
