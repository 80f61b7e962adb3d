"""How a chip refuses a fused op that it lacks."""

from npufuzz.sim.messages import invalid_parameter, with_error_code
from npufuzz.sim.settings import ACLNN_ONLY, FIRST_GENERATION, state


def needs_a2_or_later(op: str) -> None:
    if (chip := state.options.chip) is FIRST_GENERATION:
        raise invalid_parameter(op, f"This kernel is not implemented for {chip.name}.")


def needs_950(op: str) -> None:
    if state.options.chip is not ACLNN_ONLY:
        text = f"call aclnn{op.title().replace('_', '')} failed, error code is 361001"
        raise RuntimeError(with_error_code(text, "ERR00100 PTA call acl api failed."))


def only_defaults(op: str, *others: object) -> None:
    """For the parameters that a real chip has, and the software NPU does not."""
    if any(each is not None for each in others):
        raise NotImplementedError(f"the software NPU does not have this form of {op}")
