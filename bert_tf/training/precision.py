"""Taking `--recipe=auto`'s steps in bfloat16 on a CPU where that is quicker.

Only the traced step changes. The weights, the validation and every score stay in float32, and nothing is stored,
so a run resumes on any other machine.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from bert_tf.devices.strategy import Devices
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.model import Bert
from bert_tf.modeling.weights import named_layers

_LEAST_WIDTH = 384  # In a narrower model, the casts cost what the products save.


def is_bfloat16_quicker(config: BertConfig, devices: Devices) -> bool:
    return devices.is_plain_cpu and config.hidden_size >= _LEAST_WIDTH and _has_instructions()


def _has_instructions() -> bool:
    """Only oneDNN uses them, and processors with AMX have them too."""
    features = Path("/proc/cpuinfo")
    uses_onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return uses_onednn and features.exists() and "avx512_bf16" in features.read_text()


@contextlib.contextmanager
def in_bfloat16(model: Bert) -> Iterator[None]:
    """For graphs that are traced here. The last block stays as it is, so that a task still gets float32."""
    layers = [layer for block in model.encoder.blocks[:-1] for _, layer in named_layers(block)]
    for layer in layers:
        layer.dtype_policy = "mixed_bfloat16"
    try:
        yield
    finally:
        for layer in layers:
            layer.dtype_policy = "float32"
