"""The dense ops that OpInfo tests, that torch_npu implements, and that the catalogue never calls.

    python tests/benchmarks/missing_ops.py OP_PLUGIN/op_plugin/config/op_plugin_functions.yaml

An op is the name of an ATen kernel, whatever its overload. docs/reference/not-covered.md must list
each one. It exits 1 if that page leaves one out.
"""

import itertools
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from opinfo_checks import usual_dtype
from torch.testing._internal.common_methods_invocations import op_db

from npufuzz.worker.builders.captures.matching import has_an_op
from npufuzz.worker.execution.kernel_hooks import AfterEachKernel
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.generate.streams import batch_cases
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.spec.search_space import SearchSpace

PAGE = Path(__file__).parents[2] / "docs/reference/not-covered.md"
CASES, SAMPLES = 40, 6


def plain(name):
    return name if name.endswith("__") else name.removesuffix("_")


def of_torch_npu(path):
    """The section `official` holds the ATen ops. An entry with only `sparse` has no dense one."""
    official = re.search(r"^official:(.*?)^\w", Path(path).read_text(), re.S | re.M)[1]
    entries = official.split("- func: ")[1:]
    dense = (each for each in entries if re.search(r"^    (acl_op|op_api):", each, re.M))
    return {plain(re.match(r"\w+", each)[0]) for each in dense}


def kernels_of(calls):
    names = set()
    for each in calls:
        with AfterEachKernel(lambda name, *_: names.add(plain(name))), suppress(Exception):
            each()
    return names


def of_opinfo():
    """Each op's own name, and the kernels that its samples call in the forward pass."""
    names = set()
    for op in op_db:
        names.add(plain(op.aten_name or op.name.replace(".", "_")))
        with suppress(Exception):
            samples = itertools.islice(op.sample_inputs("cpu", usual_dtype(op)), SAMPLES)
            names |= kernels_of(
                lambda op=op, s=s: op(s.input, *s.args, **s.kwargs) for s in samples
            )
    return names


def of_the_catalogue():
    """Its functions, and the kernels that its cases call in every variant."""
    names, space = set(), SearchSpace(max_elements=16)
    for spec in catalogue().values():
        names.add(getattr(spec.function, "__name__", ""))
        cases = itertools.islice(batch_cases(0, spec.name, 0, space), CASES)
        names |= kernels_of(Reference(case).run for case in cases)
    return names


def main(path):
    warnings.simplefilter("ignore")
    both = of_torch_npu(path) & of_opinfo()
    missing = sorted(name for name in both - of_the_catalogue() if not has_an_op(f"aten::{name}"))
    print(f"{len(missing)} of {len(both)} are missing:", *missing)
    unlisted = [name for name in missing if f"`{name}`" not in PAGE.read_text()]
    print(f"{len(unlisted)} are not on the page:", *unlisted)
    return bool(unlisted)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
