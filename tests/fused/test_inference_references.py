"""The references, on drawn cases, against torch's own ops and loops over single tokens."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.generate.streams import batch_cases
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.spec.search_space import SearchSpace
from npufuzz_strategies.torch_tensors import CPU, TORCH_OBJECTS, arguments, flatten

ATTENTION = "npu_fused_infer_attention_score"
IN_V1 = {
    "actual_seq_qlen": "actual_seq_lengths",
    "actual_seq_kvlen": "actual_seq_lengths_kv",
    "num_query_heads": "num_heads",
    "softmax_scale": "scale",
    "return_softmax_lse": "softmax_lse_flag",
}


def drawn(name, count):
    """Each call's arguments, with ordinary float64 values, and the reference's results."""
    generator, space = torch.Generator().manual_seed(0), SearchSpace(max_elements=1 << 15)
    batches = (batch_cases(0, name, index, space) for index in itertools.count())
    firsts = (case for batch in batches for case in itertools.islice(batch, 0, 40, 4))
    for case in itertools.islice(firsts, count):
        tensors = {
            key: torch.randn(x.shape, generator=generator).double() if x.is_floating_point() else x
            for key, x in Reference(case).inputs.items()
        }
        args, kwargs = arguments(case.step, tensors, CPU, TORCH_OBJECTS)
        yield args, kwargs, flatten(catalogue()[name].reference(*args, **kwargs))


def looked_up(cache, pages, places):
    size = cache.size(1)
    return [cache[pages[place // size], place % size] for place in places]


def torchs_attention(q, k, v, scale, seen=None):
    """All have their tokens first, and then their heads."""
    q, k, v = (each.transpose(0, 1) for each in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=True).movedim(0, 1)


def sequence(tensor, layout, lengths, place, width):
    if layout == "TND":
        return tensor[(0, *lengths)[place] : lengths[place]]
    own = tensor[place].transpose(0, 1) if layout == "BNSD" else tensor[place]
    own = own[: lengths[place % len(lengths)] if lengths else None]
    return own.unflatten(1, (own.size(1) // width, width)) if layout == "BSH" else own


def seen_by(options, place, padded, queries, keys):
    mode, mask = options.get("sparse_mode", 0), options.get("atten_mask")
    if mask is not None:
        masks = mask.reshape(-1, padded, mask.size(-1))
        return masks[place % len(masks), :queries, :keys] == 0
    seen = torch.zeros(queries, keys, dtype=torch.bool)
    for row in range(queries):
        own = row if mode == 2 else keys - (queries - row)
        first = own - options.get("pre_tokens", 1 << 31) if mode == 4 else 0
        last = {0: keys, 4: own + options.get("next_tokens", 1 << 31)}.get(mode, own)
        seen[row, max(first, 0) : max(last + 1, 0)] = True
    return seen


@pytest.mark.parametrize("name", [ATTENTION, f"{ATTENTION}_v2"])
def test_attention_is_torchs_on_each_sequence(name):
    met = set()
    for (query, *caches), given, (output, *lse) in drawn(name, 200):
        options = {IN_V1.get(key, key): value for key, value in given.items()}
        layout, scale = options.get("input_layout", "BSH"), options.get("scale", 1.0)
        rows, columns = options.get("actual_seq_lengths"), options.get("actual_seq_lengths_kv")
        width = query.size(-1) // (options["num_heads"] if layout == "BSH" else 1)
        padded = query.size(2 if layout.startswith("BN") else 1)
        for place in range(len(rows if layout == "TND" else query)):
            q = sequence(query, layout[:4], rows, place, width)
            if "block_table" not in options:
                k, v = (sequence(each, layout[:4], columns, place, width) for each in caches)
            elif columns[place]:
                pages = [each.transpose(1, 2) if each.ndim == 4 else each for each in caches]
                where = options["block_table"][place], range(columns[place])
                tokens = (torch.stack(looked_up(each, *where)) for each in pages)
                k, v = (each.reshape(len(each), -1, width) for each in tokens)
            else:
                continue
            seen = seen_by(options, place, padded, len(q), len(k))
            if not (live := seen.any(1)).any():
                continue
            got = sequence(output, layout[-4:], rows, place, width)
            torch.testing.assert_close(
                got[live], torchs_attention(q[live], k, v, scale, seen[live])
            )
            for sums in lse:
                keys = k[:, torch.arange(q.size(1)) * k.size(1) // q.size(1)]
                weights = (scale * torch.einsum("qnd,knd->qnk", q, keys)).exp() * seen.unsqueeze(1)
                got = sequence(sums, "TND" if layout == "TND" else "BNSD", rows, place, 1)
                torch.testing.assert_close(got[live, :, 0], weights.sum(2).log()[live])
            met |= {layout, options.get("sparse_mode", 0), *options}
    assert met >= {"BSH", "BSND", "BNSD", "BNSD_BSND", "TND", 0, 1, 2, 3, 4}
    assert met >= {"block_table", "atten_mask", "softmax_lse_flag", "pre_tokens"}


def test_paged_attention_is_torchs_on_the_gathered_cache():
    lengths_met = set()
    for (query, *caches, _, _, scale, table, lengths, _), _, (got,) in drawn(
        "_npu_paged_attention", 60
    ):
        for place, length in enumerate(lengths.tolist()):
            lengths_met.add(length and ("partly" if length % caches[0].size(1) else "full"))
            if length:
                k, v = (torch.stack(looked_up(x, table[place], range(length))) for x in caches)
                expected = torchs_attention(query[place : place + 1], k, v, scale)
                torch.testing.assert_close(got[place], expected[0])
    assert lengths_met == {0, "partly", "full"}


def test_scatter_changes_the_slots_of_its_tokens_and_no_others():
    modes = set()
    for (*tensors, slots), options, got in drawn("npu_scatter_pa_kv_cache", 40):
        modes.add(mode := options.get("cache_mode", "PA_NZ"))
        for tokens, cache, result in zip(tensors[:2], tensors[2:], got, strict=True):
            expected = cache.clone()
            for token, slot in zip(tokens, slots.tolist(), strict=True):
                page, row = divmod(slot, cache.size(1 if mode == "Norm" else 2))
                place = expected[page, row] if mode == "Norm" else expected[page, :, row]
                place.copy_(token.reshape(place.shape))
            assert torch.equal(result, expected)
    assert modes == {"Norm", "PA_NZ"}


def test_gather_gives_each_sequences_tokens_in_turn():
    met = set()
    for (*caches, table, lengths, _, _), options, got in drawn("npu_gather_pa_kv_cache", 40):
        met |= set(options)
        lengths = lengths[1:] - lengths[:-1] if options.get("is_seq_lens_cumsum") else lengths
        starts = options.get("seq_offset", 0 * lengths)
        for cache, result in zip(caches, got, strict=True):
            spans = zip(table, map(range, starts, starts + lengths), strict=True)
            tokens = [token for span in spans for token in looked_up(cache, *span)]
            assert torch.equal(result, torch.stack(tokens))
    assert met == {"seq_offset", "is_seq_lens_cumsum"}


def test_unpermute_is_a_weighted_bag_of_rows():
    for (rows, places), options, (got,) in drawn("npu_moe_token_unpermute", 40):
        probs = options.get("probs", torch.ones(len(rows), 1).double())
        bags = places.reshape(probs.shape)
        expected = F.embedding_bag(bags, rows, mode="sum", per_sample_weights=probs)
        torch.testing.assert_close(got, expected)


def ones(*shape):
    return torch.ones(shape, dtype=torch.float16)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def test_a_causal_mode_takes_the_fixed_mask_and_no_other():
    reference, mask = catalogue()[ATTENTION].reference, torch.ones(2048, 2048).triu(1).bool()
    values = torch.tensor([2.0, 4.0, 9.0]).view(1, 3, 1).expand(1, 3, 16).half()
    tensors = ones(1, 2, 16), ones(1, 3, 16), values
    assert reference(*tensors, atten_mask=mask, sparse_mode=2)[0, :, 0].tolist() == [2, 3]
    assert reference(*tensors, atten_mask=mask, sparse_mode=3)[0, :, 0].tolist() == [3, 5]
    with pytest.raises(ValueError, match="does not promise"):
        reference(*tensors, atten_mask=~mask, sparse_mode=3)


PAGES = {"block_table": ints([0]), "actual_seq_lengths_kv": [3], "block_size": 16}
CACHES = [ones(2, 16, 1, 16)] * 2
TOKENS = [ones(2, 1, 16)] * 2


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        pytest.param(ATTENTION, [ones(1, 2, 8)] * 3, {}, id="narrow head"),
        pytest.param(ATTENTION, [ones(1, 1, 16)] * 3, {"sparse_mode": 2}, id="causal decoding"),
        pytest.param(ATTENTION, [ones(1, 2, 16)] * 3, {"sparse_mode": 1}, id="no mask"),
        pytest.param(ATTENTION, [ones(1, 2, 16), *[ones(1, 16, 16)] * 2], PAGES, id="small page"),
        pytest.param(
            f"{ATTENTION}_v2", [ones(1, 2, 16)] * 3, {"actual_seq_kvlen": [3]}, id="too long"
        ),
        pytest.param(
            "_npu_paged_attention",
            [ones(1, 1, 16), *CACHES, 1, 1, 1.0, ints([-1]), ints(3), ones(1, 1, 16)],
            {},
            id="no such page",
        ),
        pytest.param(
            "npu_scatter_pa_kv_cache",
            [*TOKENS, *CACHES, ints(3, 3)],
            {"cache_mode": "Norm"},
            id="one slot twice",
        ),
        pytest.param(
            "npu_gather_pa_kv_cache",
            [*CACHES, ints([0]), ints(2), *TOKENS],
            {"seq_offset": ints(1)},
            id="offset within a page",
        ),
        pytest.param("npu_moe_token_unpermute", [ones(2, 4), ints(1, 1)], {}, id="one row twice"),
    ],
)
def test_a_call_outside_the_limits_is_refused(name, args, options):
    with pytest.raises(ValueError, match="does not promise"):
        catalogue()[name].reference(*args, **options)
