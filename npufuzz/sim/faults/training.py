"""Faults in ops that training loops call around their layers."""
