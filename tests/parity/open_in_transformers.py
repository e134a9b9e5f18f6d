"""Opens each model folder under argv[1] with the Auto class that it is named after. Runs in .venv-peers."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

root = Path(sys.argv[1])
arrays = np.load(root / "inputs.npz")
names = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}
for folder in sorted(path for path in root.iterdir() if path.is_dir()):
    auto = folder.name.partition("-")[0]
    model, info = getattr(transformers, auto).from_pretrained(folder, output_loading_info=True)
    inputs = {theirs: torch.tensor(arrays[ours]).long() for theirs, ours in names.items()}
    if auto == "AutoModelForMultipleChoice":
        inputs = {name: value[None] for name, value in inputs.items()}
    with torch.no_grad():
        outputs = model.eval()(**inputs)
    tensors = {name: value.numpy() for name, value in outputs.items() if torch.is_tensor(value)}
    np.savez(root / f"{folder.name}.npz", **tensors)
    facts = {
        "class": type(model).__name__,
        "problems": [
            str(key) for kind in ("missing", "unexpected", "mismatched") for key in info[f"{kind}_keys"]
        ],
        "labels": list(model.config.id2label.values()),
        "problem_type": model.config.problem_type,
        "ids": transformers.AutoTokenizer.from_pretrained(folder)(
            sys.argv[2], add_special_tokens=False
        ).input_ids,
    }
    (root / f"{folder.name}.json").write_text(json.dumps(facts))
    if folder.name == "AutoModelForPreTraining":
        model.to(torch.bfloat16).save_pretrained(root / "resaved", max_shard_size="20KB")
        transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(root / "resaved")
