"""Run a transformers model on the NPU, as its users do: audited_models.py MODEL DTYPE [STEPS]

The weights are random. It prints the time of all steps after the first, and a hash of its results.
"""

import hashlib
import json
import os
import sys
import time

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
import transformers

WIDTH = int(os.environ.get("MODEL_WIDTH", "128"))
DECODER = {
    "vocab_size": 16 * WIDTH - 7,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH * 11 // 4,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
}


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**DECODER))


def qwen():
    return transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**DECODER))


def mixtral():
    sizes = DECODER | {"num_hidden_layers": 2, "num_local_experts": 4}
    return transformers.MixtralForCausalLM(transformers.MixtralConfig(**sizes))


def resnet():
    sizes = {"embedding_size": WIDTH // 8, "hidden_sizes": [WIDTH // 4, WIDTH // 2, WIDTH]}
    config = transformers.ResNetConfig(**sizes, depths=[1, 2, 1], num_labels=10)
    return transformers.ResNetForImageClassification(config)


def tokens(model, length=37):
    return torch.randint(3, model.config.vocab_size, (2, length)).to("npu")


def generate(model, steps, step_ended):
    prompt = tokens(model.eval())
    mask = torch.ones_like(prompt)
    mask[0, :5] = 0

    def never(*_, **__):
        step_ended()
        return torch.zeros(len(prompt), dtype=torch.bool, device="npu")

    options = {"min_new_tokens": steps, "max_new_tokens": steps, "stopping_criteria": [never]}
    return [model.generate(prompt, attention_mask=mask, do_sample=True, pad_token_id=0, **options)]


def train(model, steps, step_ended):
    # The default epsilon is 0 in float16.
    optimiser = torch.optim.AdamW(model.train().parameters(), lr=1e-4, eps=1e-4)
    for _ in range(steps):
        if hasattr(model.config, "vocab_size"):
            loss = model(batch := tokens(model), labels=batch).loss
        else:
            images = torch.randn(4, 3, 64, 64).to("npu", model.dtype)
            loss = model(images, labels=torch.randint(10, (4,)).to("npu")).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        loss.item()
        step_ended()
    return list(model.parameters())


RUNS = {
    "generate": (qwen, generate),
    "train": (llama, train),
    "resnet": (resnet, train),
    "experts": (mixtral, train),
}


def main(name, dtype, steps=3):
    torch.manual_seed(0)
    build, run = RUNS[name]
    model, ends = build().to(getattr(torch, dtype)).to("npu"), []
    results = run(model, int(steps), lambda: ends.append(time.monotonic()))
    digest = hashlib.sha256()
    for each in (*results, torch.get_rng_state(), torch.npu.get_rng_state()):
        digest.update(each.detach().cpu().contiguous().view(torch.uint8).numpy())
    largest = max(each.nbytes for each in model.parameters())
    print(
        json.dumps({"later_s": ends[-1] - ends[0], "hash": digest.hexdigest(), "largest": largest})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
