"""Hand-written tables and calls: from their text to rows, and from rows to cases."""
