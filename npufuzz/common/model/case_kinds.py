"""What differs between the kinds of case, short of shrinking and running them."""

from collections.abc import Hashable

from npufuzz_strategies.model.case import Case


class Calls:
    """One call of an op, a chain of calls, or a call after the earlier ones that it needs."""

    can_follow_calls = True
    """Earlier calls can be put before it, to repeat a failure that depends on them."""

    def needs_repair(self, case: Case) -> bool:
        """After an edit, `out=` tensors and upstream gradients may no longer fit the results."""
        return any(step.companions() for step in case.steps)

    def bucket(self, case: Case) -> Hashable:
        """A coarse class of cases, whose failures most often share a cause."""
        tensors = case.tensors.values()
        return (
            case.op,
            case.step.mode or case.step.variant,
            frozenset(tensor.dtype for tensor in tensors),
            max((len(tensor.shape) for tensor in tensors), default=0),
            any(tensor.view for tensor in tensors),
        )

    def seen_with(self, case: Case) -> set[str]:
        """Its variant, its formats and the dtype of its first input."""
        tensors = list(case.inputs.values())
        formats = (tensor.format for tensor in tensors if tensor.format)
        return {case.step.variant, *formats, *(tensor.dtype for tensor in tensors[:1])}

    def size(self, case: Case) -> dict[str, int]:
        steps = {"step": len(case.steps)} if len(case.steps) > 1 else {}
        return steps | {"element": case.elements}


class Lifecycle(Calls):
    """Actions on modules, tensors or parameters."""

    can_follow_calls = False

    def needs_repair(self, case: Case) -> bool:
        return True

    def bucket(self, case: Case) -> Hashable:
        return case.op, case.step.action

    def seen_with(self, case: Case) -> set[str]:
        return set()

    def size(self, case: Case) -> dict[str, int]:
        return {"step": len(case.steps)}


def kind_of_case(case: Case) -> Calls:
    return _KINDS[case.kind]


_KINDS = {"calls": Calls(), "lifecycle": Lifecycle()}


def bucket_of(case: Case) -> Hashable:
    return kind_of_case(case).bucket(case)
