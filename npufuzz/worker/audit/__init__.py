"""Judge the calls of an audited script, from the values that it has saved."""
