"""Reports for people and for programs. They consume the engine's events and its summary."""
