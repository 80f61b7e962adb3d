"""Sequences of actions on modules, tensors and parameters. Free of torch."""
