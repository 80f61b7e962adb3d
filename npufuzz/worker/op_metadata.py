"""The catalogue as plain data for the parent."""

import functools

from npufuzz.common.model.kernels import KernelInfo
from npufuzz.common.model.op_info import OpInfo
from npufuzz.worker.reproducers.sources import source_of
from npufuzz_strategies.generate.chains import VIEWS, is_chainable
from npufuzz_strategies.model.lifecycles.tables import TABLES, TORCH
from npufuzz_strategies.registry import OpSpec, catalogue


def _comparison(spec: OpSpec) -> str:
    if spec.policy.properties or spec.policy.canonical:
        return "by property"
    if spec.policy.derived:
        return "derived"
    if spec.policy.exact:
        return "exact"
    return "accumulating" if spec.policy.length else "rounded"


@functools.cache
def _describe(spec: OpSpec) -> OpInfo:
    kernel = spec.kernel
    return OpInfo(
        name=spec.name,
        family=spec.family,
        source=source_of(spec.function),
        comparison=_comparison(spec),
        dtypes=tuple(dict.fromkeys(spec.dtypes)),
        variants=spec.variants,
        params=spec.params,
        symmetric=spec.promotes,
        aten=spec.aten,
        common=spec.common,
        chainable=is_chainable(spec),
        links_chains=spec.name in VIEWS,
        kernel=KernelInfo(limits=kernel.limits, examples=kernel.examples) if kernel else None,
    )


def describe_ops() -> dict[str, OpInfo]:
    return {name: _describe(spec) for name, spec in sorted(catalogue().items())}


def describe_lifecycles(framework: str) -> dict[str, OpInfo]:
    described = {}
    for name, tables in TABLES.items():
        own = framework if framework in tables else TORCH
        described[name] = OpInfo(
            name=name,
            family="lifecycle",
            source="",
            comparison="by state",
            dtypes=tuple(map(str, tables[own].options["dtype"])),
            variants=("functional",),
            params=(),
            symmetric=False,
            framework=own,
        )
    return described
