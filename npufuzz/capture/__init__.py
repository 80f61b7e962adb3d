"""A model's op calls: recording them, reading them, and making cases of them."""
