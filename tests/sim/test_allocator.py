import pytest
import torch

from npufuzz.sim.allocator import MAX_CACHED_BYTES

pytestmark = pytest.mark.on_device


def free(count, value):
    torch.full([count], value, dtype=torch.uint8).to("npu")


def allocate(count):
    return torch.empty(count, dtype=torch.uint8, device="npu")


def test_the_last_block_freed_of_a_size_comes_back_first():
    free(3, 1)
    free(3, 2)
    free(4, 9)
    blocks = [allocate(3) for _ in range(3)]
    assert [block.tolist() for block in blocks] == [[2] * 3, [1] * 3, [0] * 3]


def test_every_kind_of_empty_recycles_whatever_the_dtype():
    like = torch.zeros(2, 2, dtype=torch.int16).to("npu")
    for make in (torch.empty_like, lambda x: x.new_empty(4), lambda x: torch.empty_like(x.T)):
        free(8, 1)
        assert make(like).flatten().tolist() == [0x0101] * 4


def test_a_view_keeps_its_block_in_use():
    view = torch.full([5], 7, dtype=torch.uint8).to("npu")[1:]
    fresh = allocate(5)
    assert fresh.tolist() == [0] * 5
    del view
    assert allocate(5).tolist() == [7] * 5


def test_the_oldest_blocks_are_dropped():
    free(3, 1)
    free(MAX_CACHED_BYTES - 2, 1)
    assert allocate(3).tolist() == [0] * 3
    for count in range(5, 1000):
        free(count, 1)
    assert (allocate(5)[0].item(), allocate(999)[0].item()) == (0, 1)


@pytest.mark.on_device(faults=["max_pool_leaks"])
def test_the_statistics_tell_tensors_from_the_cache_and_from_a_leak():
    def used():
        free, total = torch.npu.mem_get_info()
        return torch.npu.memory_allocated(), torch.npu.memory_reserved(), total - free

    x = torch.ones(1, 4, 4, device="npu")
    torch.npu.empty_cache()
    assert used() == (64, 64, 64)
    x.neg()
    assert used() == (64, 128, 128)
    torch.nn.functional.max_pool2d(x, 2)
    torch.npu.empty_cache()
    assert used() == (64, 128, 128)
