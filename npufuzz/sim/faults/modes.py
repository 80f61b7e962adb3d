"""Faults under autocast, and in derivatives of gradients."""
