"""Writes the classifier `MODEL` as `MODEL.float32.onnx` and `MODEL.int8.onnx`, with ONNX Runtime's fusions for BERT.

`MODEL.plain.onnx` lacks those, and is for OpenVINO.
"""

import sys

import onnx
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers import optimizer

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class Classifier(torch.nn.Module):
    """Transformers' layers, with attention spelled out: the fusion does not recognise Transformers 5's."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self.model = transformers.BertForSequenceClassification.from_pretrained(folder)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
        bert, bias = self.model.bert, (1.0 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
        states = bert.embeddings(input_ids=ids, token_type_ids=segments)
        for layer in bert.encoder.layer:
            attended = layer.attention.output(attend(layer.attention.self, states, bias), states)
            states = layer.feed_forward_chunk(attended)
        return self.model.classifier(bert.pooler(states)).softmax(-1)


def attend(layer: torch.nn.Module, states: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    def in_heads(x: torch.Tensor) -> torch.Tensor:
        return x.view(*x.shape[:2], layer.num_attention_heads, layer.attention_head_size).permute(0, 2, 1, 3)

    query, key, value = (in_heads(dense(states)) for dense in (layer.query, layer.key, layer.value))
    weights = (query @ key.transpose(-1, -2) / layer.attention_head_size**0.5 + bias).softmax(-1)
    context = (weights @ value).permute(0, 2, 1, 3).contiguous()
    return context.view(*context.shape[:2], layer.all_head_size)


def main(folder: str) -> None:
    classifier, path = Classifier(folder).eval(), f"{folder}.plain.onnx"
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
    if fused.get_fused_operator_statistics()["Attention"] != config.num_hidden_layers:
        sys.exit("ONNX Runtime did not fuse attention, so it would not be at its best.")
    path = f"{folder}.float32.onnx"
    fused.save_model_to_file(path)
    quantize_dynamic(path, f"{folder}.int8.onnx", extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


if __name__ == "__main__":
    main(sys.argv[1])
