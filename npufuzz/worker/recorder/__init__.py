"""What runs in the process of a user's script, for `capture` and `audit`."""
