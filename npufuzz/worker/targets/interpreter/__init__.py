"""Triton's interpreter, with its gaps closed. All uses of Triton's private API are here."""
