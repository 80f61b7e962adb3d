"""npufuzz inside people's own test suites."""
