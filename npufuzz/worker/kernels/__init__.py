"""Make an op of a user's kernel, from its reference and its example calls."""
