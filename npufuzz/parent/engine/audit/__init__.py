"""Check a running script's calls, and make findings of the wrong ones."""
