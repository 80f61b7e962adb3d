"""A software NPU whose relu misreads what neg has just made, and nothing else."""

import weakref

from overriding import override

_made = [lambda: None]


@override("neg")
def _neg(kernel, x):
    result = kernel(x)
    _made[0] = weakref.ref(result.untyped_storage())
    return result


@override("relu")
def _relu(kernel, x):
    return kernel(x.abs() if _made[0]() is x.untyped_storage() else x)
