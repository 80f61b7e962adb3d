"""Faults in the order of queued work."""
