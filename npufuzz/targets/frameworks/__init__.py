"""Eager frameworks other than torch, whose ops a table maps."""

from npufuzz.targets.frameworks.mindspore_framework import MINDSPORE
from npufuzz.targets.frameworks.paddle_framework import PADDLE

FRAMEWORKS = {"paddle": PADDLE, "mindspore": MINDSPORE}
