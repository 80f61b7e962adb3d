"""For `--import`: a fault in each fused product and quantiser of the software NPU."""

import functools

import torch
import torch_npu


def planted(fault):
    name = fault.__name__
    setattr(torch_npu, name, functools.partial(fault, getattr(torch_npu, name)))


@planted
def npu_grouped_matmul(right, x, weight, **options):
    """It does not step over an empty expert, so later rows meet the wrong weights."""
    ends = options.get("group_list")
    if weight[0].dim() == 3 and not options.get("group_list_type"):
        ends = ends.cpu()
        empty = ends.diff(prepend=ends.new_zeros(1)) == 0
        weight = [weight[0][empty.int().argsort(stable=True).argsort().to(x[0].device)]]
    return right(x, weight, **options)


@planted
def npu_quant_matmul(right, x1, x2, scale, *, pertoken_scale=None, **options):
    """Every tile of 16 rows reads the first tile's scales."""
    if pertoken_scale is not None:
        pertoken_scale = pertoken_scale[(torch.arange(x1.size(-2)) % 16).to(x1.device)]
    return right(x1, x2, scale, pertoken_scale=pertoken_scale, **options)


@planted
def npu_transpose_batchmatmul(right, input, weight, *, batch_split_factor=1, **options):
    """A split result is only reshaped, which is right for one row."""
    result = right(input, weight, **options)
    if batch_split_factor == 1:
        return result
    return result.reshape(batch_split_factor, len(result), -1)


@planted
def npu_dynamic_block_quant(right, x, **options):
    """A last block that is partly filled still holds the end of the block before it."""
    length, spare = x.size(-1), -x.size(-1) % 128
    if length > 128:
        x = torch.cat((x, x[..., length - 128 : length - 128 + spare]), -1)
    y, scale = right(x, **options)
    return y[..., :length].contiguous(), scale


@planted
def npu_dynamic_mx_quant(right, input, *, axis=-1, **options):
    """Along an earlier axis, the scales of two blocks are not interleaved."""
    y, scales = right(input, axis=axis, **options)
    return y, scales.movedim(-1, axis % input.dim() + 1).reshape(scales.shape)


@planted
def npu_dynamic_mx_quant_with_dual_axis(right, input, **options):
    """After an odd number of blocks of rows, the padding repeats the last scale."""
    *others, scales = right(input, **options)
    if input.size(-2) > 64 and -(-input.size(-2) // 32) % 2:
        scales[..., -1, :, 1] = scales[..., -1, :, 0]
    return *others, scales


@planted
def npu_grouped_dynamic_mx_quant(right, x, group_index, **options):
    """An empty group gets no row of scales, so those of later groups come too early."""
    ends = group_index.cpu()
    filled = ends[ends.diff(prepend=ends.new_zeros(1)) > 0]
    y, scales = right(x, filled.to(x.device), **options)
    return y, torch.cat((scales, scales.new_zeros(len(ends) - len(filled), *scales.shape[1:])))
