"""Stored cases: their file format, the folder that holds them, and reproducer scripts."""
