"""gather accepts an index out of range."""

from overriding import override


@override("gather")
def _gather(kernel, x, dim, index, **kwargs):
    return kernel(x, dim, index.clamp(0, x.size(dim) - 1), **kwargs)
