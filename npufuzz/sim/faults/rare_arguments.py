"""Faults in arguments that few callers pass, and in the gradients of factorisations."""
