"""One training step of a pretrained model, on the CPU. Needs `pip install transformers`."""

import os
import sys

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
import transformers

TEXTS = [
    "An operator that is right on every row of a table may still be wrong between the rows, "
    "and a model finds the place sooner than its tests do.",
    "The second text is shorter, so it is padded.",
]


def language_model_loss(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    model = transformers.AutoModelForCausalLM.from_pretrained(name).train()
    return model(**batch, labels=labels).loss


def image_model_loss(name):
    model = transformers.AutoModelForImageClassification.from_pretrained(name).train()
    return model(torch.randn(2, 3, 224, 224), labels=torch.tensor([281, 950])).loss


torch.manual_seed(0)
name = sys.argv[1]
loss = (language_model_loss if "gpt" in name else image_model_loss)(name)
loss.backward()
print(f"loss {loss.item():.6f}")
