"""From a failing case to a tiny one, and to what its failure needs."""
