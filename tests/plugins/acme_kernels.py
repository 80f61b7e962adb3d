"""A vendor's kernel library, whose one op forgets the tail after its whole tiles."""

import torch


@torch.library.custom_op("acme::gated_relu", mutates_args=())
def gated_relu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    result = torch.relu(gate) * up
    if (size := result.shape[-1]) > 16:
        result[..., size - size % 16 :] = 0
    return result
