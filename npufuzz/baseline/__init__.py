"""Compare a run with an earlier one, case by case."""
