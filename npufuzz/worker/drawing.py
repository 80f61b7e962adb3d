"""Draw a batch's cases. Workers draw for themselves, since one parent could not feed them all."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from hypothesis import strategies as st

from npufuzz.common.protocol.batch import Batch
from npufuzz.worker.huge.choosing import huge_cases
from npufuzz.worker.kernels.streams import kernel_stream
from npufuzz.worker.lifecycles.run import LifecycleTarget, defined_part
from npufuzz_strategies.generate.chains import Chains
from npufuzz_strategies.generate.huge import small_space
from npufuzz_strategies.generate.lifecycles import draw_sequence
from npufuzz_strategies.generate.streams import Drawn, Stream
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.lifecycles.tables import TABLES
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.spec.backend import Backend

_DRAWS_FOR_A_SEQUENCE = 8
# What the target lacks is still tried now and then, since it may lack less than it seemed to.
_ONE_UNSUPPORTED_IN = 32


def stream_of(batch: Batch, lifecycles: LifecycleTarget | None) -> Iterator[Drawn]:
    if batch.given:
        return map(Drawn, batch.given)
    if batch.huge:
        small = _mostly_supported(replace(batch, space=small_space(batch.space, batch.huge)))
        return map(Drawn, huge_cases(batch.random(), (each.case for each in small), batch.huge))
    if batch.op in TABLES:
        assert lifecycles is not None
        return _sequences(batch, lifecycles)
    if batch.links:
        return map(Drawn, Chains(batch.seed, batch.index, batch.links, batch.space))
    if catalogue()[batch.op].kernel is not None:
        return kernel_stream(batch, _mostly_supported(batch))
    return _mostly_supported(batch)


def _mostly_supported(batch: Batch) -> Iterator[Drawn]:
    """It only leaves cases out, so the others are the same on every target."""
    unsupported = itertools.count(batch.index + 1)
    stream = Stream(batch.seed, batch.op, batch.index, batch.space)
    # Cases that differ only in their values stay together.
    for config, cases in itertools.groupby(stream, lambda drawn: drawn.config):
        supported = config is None or batch.unsupported.isdisjoint(config.requirements)
        if supported or next(unsupported) % _ONE_UNSUPPORTED_IN == 0:
            yield from cases


def _sequences(batch: Batch, target: LifecycleTarget) -> Iterator[Drawn]:
    def sequence(draw: st.DrawFn) -> Case:
        return draw_sequence(draw, batch.op, target.framework, batch.space)

    record = Backend(batch.random()).record
    while True:
        drawn = (record(sequence)[0] for _ in range(_DRAWS_FOR_A_SEQUENCE))
        defined = (each for case in drawn if (each := defined_part(case, target)).steps)
        yield Drawn(next(defined, None) or record(sequence)[0])
