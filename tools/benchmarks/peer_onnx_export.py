"""Writes the classifier in `MODEL` as `MODEL.onnx`, with ONNX Runtime's fusions for BERT."""

import sys

import torch
import transformers
from onnxruntime.transformers import optimizer

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class Classifier(torch.nn.Module):
    """Builds the mask in the plain way, which is the pattern that the fusion of attention looks for."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        cls = transformers.BertForSequenceClassification
        self.model = cls.from_pretrained(folder, attn_implementation="eager")

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
        bias = (1.0 - mask[:, None, None, :].float()) * -10000.0
        return self.model(input_ids=ids, attention_mask=bias, token_type_ids=segments).logits.softmax(-1)


def main(folder: str) -> None:
    classifier, path = Classifier(folder).eval(), f"{folder}.onnx"
    torch.onnx.export(
        classifier,
        tuple(torch.ones(2, 8, dtype=torch.long) for _ in INPUTS),
        path,
        input_names=INPUTS,
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in INPUTS},
        opset_version=17,
        dynamo=False,
    )
    config = classifier.model.config
    fused = optimizer.optimize_model(path, "bert", config.num_attention_heads, config.hidden_size)
    print(fused.get_fused_operator_statistics())
    fused.save_model_to_file(path)


if __name__ == "__main__":
    main(sys.argv[1])
