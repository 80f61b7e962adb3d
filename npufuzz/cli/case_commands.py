def check() -> None:
    raise NotImplementedError


def shrink() -> None:
    raise NotImplementedError
