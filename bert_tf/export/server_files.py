"""What TF Serving reads besides the SavedModel: warm-up records, a model config and a batching config."""

import logging
import os
import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from bert_tf import files, textfiles
from bert_tf.errors import UserError
from bert_tf.export.signatures import Signature
from bert_tf.runtime.versions import default_name

log = logging.getLogger(__name__)

MODEL_CONFIG, BATCHING_CONFIG = "models.config", "batching.config"

_BATCHING = """\
# The model takes any batch size, so allowed_batch_sizes would only add work.
max_batch_size {{ value: 256 }}
batch_timeout_micros {{ value: 1000 }}
max_enqueued_batches {{ value: 64 }}
num_batch_threads {{ value: 2 }}
# The server pads with a copy of a tensor's first element. Token inputs allow for that; `choices` cannot.
pad_variable_length_inputs: {pad}
"""


def prediction_log(name: str, signature: Signature) -> PredictionLog:
    """The server replays the request to warm up. The export check also compares the response."""
    record = PredictionLog()
    request, response = record.predict_log.request, record.predict_log.response
    request.model_spec.signature_name = name
    for protos, tensors in ((request.inputs, signature.sample), (response.outputs, signature.expected)):
        for key, values in tensors.items():
            array = np.asarray(values)
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise UserError(
                    f"The model's {key} is not a number, so its weights are damaged or training diverged. "
                    "Export an earlier checkpoint."
                )
            protos[key].CopyFrom(tf.make_tensor_proto(array))
    return record


def write_warm_up(folder: str, records: Sequence[PredictionLog]) -> None:
    with tf.io.TFRecordWriter(os.path.join(folder, "tf_serving_warmup_requests")) as writer:
        for record in records:
            writer.write(record.SerializeToString(deterministic=True))


def base_path(export_dir: str) -> str:
    return os.path.abspath(export_dir) if files.is_local(export_dir) else export_dir.rstrip("/")


def write_configs(export_dir: str, may_pad: bool) -> None:
    """Writes beside the versions, where the server ignores all but numbers. Files that exist are kept."""
    models = ModelServerConfig()
    models.model_config_list.config.add(
        name=default_name(export_dir), base_path=base_path(export_dir), model_platform="tensorflow"
    )
    contents = {
        MODEL_CONFIG: text_format.MessageToString(models, as_utf8=True),
        BATCHING_CONFIG: _BATCHING.format(pad=str(may_pad).lower()),
    }
    for name, content in contents.items():
        path = os.path.join(export_dir, name)
        if not files.gfile.exists(path):
            files.write(path, content)
        elif list(textfiles.read_lines(path)) != content.splitlines():
            log.info("Kept %s as it is. Delete it to get a new one with the next export.", path)


def check_does_not_pad(export_dir: str) -> None:
    """The server would pad a row of choices with copies of the first, which are false choices."""
    path = os.path.join(export_dir, BATCHING_CONFIG)
    lines = textfiles.read_lines(path) if files.gfile.exists(path) else ()
    if any(re.match(r"\s*pad_variable_length_inputs\s*:\s*[tT1]", line) for line in lines):
        raise UserError(
            f"{path} lets the server pad, which would add false choices. "
            "Set pad_variable_length_inputs to false there, or choose another --export_dir."
        )
