"""Runs in the peers' environment: `python run_in_transformers.py REQUEST.json RESULTS.npz`."""

import json
import sys

import numpy as np
import torch
import transformers

torch.set_grad_enabled(False)
with open(sys.argv[1], encoding="utf-8") as file:
    request = json.load(file)
results = {}

for name in ("base", "sentence"):
    source = request[name]
    inputs = transformers.AutoTokenizer.from_pretrained(source)(
        request["texts"], padding=True, return_tensors="pt"
    )
    outputs = transformers.AutoModel.from_pretrained(source)(**inputs)
    states = outputs.last_hidden_state * inputs["attention_mask"][..., None]
    results |= {f"{name}_states": states, f"{name}_pooled": outputs.pooler_output}
    results[f"{name}_vectors"] = torch.nn.functional.normalize(states.sum(1))

tokenizer = transformers.AutoTokenizer.from_pretrained(request["chooser"])
pairs = tokenizer(
    [request["context"]] * len(request["choices"]), request["choices"], padding=True, return_tensors="pt"
)
chooser = transformers.AutoModelForMultipleChoice.from_pretrained(request["chooser"])
results["choice_logits"] = chooser(**{name: ids[None] for name, ids in pairs.items()}).logits

# Three steps of AdamW, which corrects for bias, on the same batch.
torch.set_grad_enabled(True)
model = transformers.AutoModelForPreTraining.from_pretrained(request["pretrainer"]).train()
groups = [
    {
        "params": [weight for weight in model.parameters() if (weight.ndim > 1) == decayed],
        "weight_decay": 0.01 * decayed,
    }
    for decayed in (True, False)
]
optimizer = torch.optim.AdamW(groups, eps=1e-6)
for rate in request["rates"]:
    for group in optimizer.param_groups:
        group["lr"] = rate
    optimizer.zero_grad()
    model(**{name: torch.tensor(values) for name, values in request["batch"].items()}).loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
model.save_pretrained(request["pretrainer"] + "-trained")
np.savez(sys.argv[2], **{name: values.numpy() for name, values in results.items()})
