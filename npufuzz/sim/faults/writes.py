"""Faults in what a kernel does with the tensor that it writes."""
