"""Faults in how much device memory a kernel takes or keeps."""
