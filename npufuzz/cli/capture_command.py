def capture() -> None:
    raise NotImplementedError
