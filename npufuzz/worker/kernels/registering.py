"""Put a user's kernel in the catalogue."""

from dataclasses import dataclass
from functools import partial

from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.kernels import op_of
from npufuzz.common.model.target import KernelRequest
from npufuzz.worker.kernels.admitting import objection
from npufuzz.worker.kernels.drawing import Cost, FormStrategy
from npufuzz.worker.kernels.example_cases import example_cases
from npufuzz.worker.kernels.examples import Example, named_leaves
from npufuzz.worker.kernels.inference import inferred_limits
from npufuzz.worker.kernels.limits import Form, Limits, check_formulas, merged, validated
from npufuzz.worker.kernels.preparing import Prepared, prepared
from npufuzz.worker.kernels.probing import Prober
from npufuzz.worker.kernels.ties import CHOOSING, with_free_ties
from npufuzz_strategies.registry import Kernel, OpSpec, catalogue, register
from npufuzz_strategies.spec.draw import Call, Draw
from npufuzz_strategies.spec.policy import UPSTREAM, Policy


@dataclass(frozen=True)
class Definition:
    kernel: object
    reference: object
    examples: object
    limits: object
    module: str | None = None
    """The one that defines it, if a script can import that."""


def register_kernel(name: str, definition: Definition, request: KernelRequest) -> None:
    if (op := op_of(name)) in catalogue():
        raise UsageError(f"two kernels are named {name}: give one file another name")
    given = prepared(definition.kernel, definition.reference, definition.examples)
    table = request.limits or merged(
        inferred_limits(given.reference, given.forms), definition.limits
    )
    limits = validated(table := {**table, **request.stated})
    forms = list(zip(limits.forms, given.forms, strict=True))
    strategies = [_strategy(form, examples[0], given) for form, examples in forms]
    gradients = (each.gradient for form in limits.forms for each in form.arguments.values())
    backward = limits.backward and any(each is not False for each in gradients)
    cases = (
        case
        for drawn, examples in zip(strategies, given.forms, strict=True)
        for example in examples
        for case in example_cases(op, drawn, example, given.results[example], backward)
    )
    objects_to = partial(objection, limits, strategies)
    within = tuple(case for case in cases if not objects_to(case, case.step))

    def strategy(draw: Draw) -> Call:
        return draw.choice(*strategies).draw(draw)

    longest = max(given.results, key=lambda each: each.positional)
    spec = OpSpec(
        name=op,
        family="kernel",
        function=given.kernel,
        strategy=strategy,
        reference=given.reference,
        policy=_policy(limits, given),
        dtypes=limits.dtypes,
        params=tuple(longest.arguments)[: longest.positional],
        backward=backward,
        rtol=limits.rtol,
        atol=limits.atol,
        kernel=Kernel(table, within, objects_to, definition.module),
    )
    register(spec)


def _strategy(form: Form, example: Example, given: Prepared) -> FormStrategy:
    for name, limits in form.arguments.items():
        rank = example.tensors[name].dim() if name in example.tensors else None
        if rank != (None if limits.shape is None else len(limits.shape)):
            has = "is no tensor" if rank is None else f"has {rank} axes"
            raise UsageError(f"limits: in the example {name} {has}; another rank needs an example")
    check_formulas(form)
    cost = Cost.measured(form, Prober(given.reference, example))
    return FormStrategy(form, example, list(given.results).index(example), cost, given.written)


def _policy(limits: Limits, given: Prepared) -> Policy:
    arguments = [each for form in limits.forms for each in form.arguments.items()]
    scratch = given.written | {name for name, each in arguments if each.overwritten}
    overwrites = [
        name
        for example in given.results
        for name, argument in example.arguments.items()
        if any(leaf in scratch for leaf, _ in named_leaves(name, argument))
    ]
    policy = Policy(
        derived=True,
        overwrites=(*dict.fromkeys(overwrites), *[UPSTREAM] * limits.upstream.overwritten),
        optional_gradients=tuple(name for name, each in arguments if each.gradient is None),
    )
    return with_free_ties(policy, given.reference) if CHOOSING in given.called else policy
