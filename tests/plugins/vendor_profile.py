"""Describes the device that `faulty_ops` run on."""

import npufuzz

npufuzz.register_device("cpu", profile=npufuzz.Profile(limits=(r"last size of \d+",)))
