"""Faults that show only between runs, or between the rows of a batch."""
