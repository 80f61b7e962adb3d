"""gather accepts an index out of range."""

from overriding import override


@override("gather")
def _gather(kernel, x, dim, index, **kwargs):
    last = x.shape[dim] - 1 if -x.ndim <= dim < x.ndim else 0
    return kernel(x, dim, index.clamp(0, max(last, 0)), **kwargs)
