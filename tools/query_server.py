"""Asks a running TF Serving about some inputs, over REST or gRPC, and prints a JSON line for each.

  python tools/query_server.py --server=localhost:8501 --model=reviews --text='A charming film.'
  python tools/query_server.py --server=localhost:8500 --protocol=grpc --model=squad \\
      --question='Who rang?' --context='The baker rang twice.'
"""

import http.client
import json
import re
import sys
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError

Rows = list[dict[str, Any]]
_TEXT_FLAGS = ("text", "text_b", "question", "context", "choice")
_PORTS = "Check that it is running, and that --protocol fits the port: by default rest is 8501 and grpc 8500."


def define_flags(define: Define) -> None:
    define.string("server", None, "The server's HOST:PORT.", required=True)
    define.choice("protocol", "rest", ["rest", "grpc"], "What that port speaks.")
    define.string("model", None, "The model's name in models.config.", required=True)
    define.integer("model_version", None, "The version to ask. The default is the newest.")
    define.string("signature", "serving_default", "Or tokens, or fill_mask.")
    define.real("timeout", 60, "Seconds to wait for the answer.", minimum=0.001)
    define.repeated("text", "A text. Repeat the flag for more.")
    define.repeated("text_b", "The second text of each pair.")
    define.repeated("question", "A question about --context. Repeat the flag for more.")
    define.repeated("context", "The passage that holds the answer, or that the choices continue.")
    define.repeated("choice", "One of the choices. Repeat the flag for each.")
    define.repeated("instance", "In place of those, one input as a JSON object. Repeat the flag for more.")


def check_flags(flags: Flags) -> None:
    if not re.fullmatch(r"[\w.:\[\]-]+:\d+", flags.server):
        raise UserError(f"--server is {flags.server!r}. Write HOST:PORT, such as localhost:8501.")
    if bool(flags.instance) == bool(given(flags, *_TEXT_FLAGS)):
        raise UserError("Give the inputs either as --text, --question and the like, or as --instance.")


def main(flags: Flags) -> None:
    inputs = _from_json(flags.instance) if flags.instance else _from_text_flags(flags)
    for answer in (ask_rest if flags.protocol == "rest" else ask_grpc)(flags, inputs):
        print(json.dumps(answer, ensure_ascii=False, sort_keys=True))


def _from_json(instances: list[str]) -> Rows:
    try:
        rows = [json.loads(instance) for instance in instances]
    except json.JSONDecodeError as error:
        raise UserError(f"An --instance is not JSON ({error}). Correct it.") from None
    if not all(isinstance(row, dict) and row.keys() == rows[0].keys() for row in rows):
        raise UserError("Every --instance must be a JSON object with the same keys.")
    return rows


def _from_text_flags(flags: Flags) -> Rows:
    """A flag that is given once goes with every value of the others."""
    columns = given(flags, *_TEXT_FLAGS)
    if "choice" in columns:
        columns["choices"] = [columns.pop("choice")]
    count = max(map(len, columns.values()))
    if any(len(values) not in (1, count) for values in columns.values()):
        raise UserError(f"Give each input flag {count} times, or once.")
    return [{name: values[row % len(values)] for name, values in columns.items()} for row in range(count)]


def ask_rest(flags: Flags, inputs: Rows) -> Rows:
    url = f"http://{flags.server}/v1/models/{urllib.parse.quote(flags.model, safe='')}"
    url += f"/versions/{flags.model_version}" if flags.model_version else ""

    def fetch(suffix: str, body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url + suffix, data, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request, timeout=flags.timeout) as response:
            return json.load(response)

    try:
        answers = fetch(":predict", {"signature_name": flags.signature, "instances": inputs})["predictions"]
        if isinstance(answers[0], dict):
            return answers
        # The server leaves out the name of an only output.
        [name] = fetch("/metadata")["metadata"]["signature_def"]["signature_def"][flags.signature]["outputs"]
        return [{name: answer} for answer in answers]
    except urllib.error.HTTPError as error:
        raise UserError(f"The server said: {error.read().decode(errors='replace').strip()}") from None
    except (OSError, http.client.HTTPException, ValueError, LookupError) as error:
        raise UserError(f"No answer from TF Serving at {flags.server} ({error}). {_PORTS}") from None


def ask_grpc(flags: Flags, inputs: Rows) -> Rows:
    import grpc
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

    from bert_tf.tasks.answering import to_rows

    request = predict_pb2.PredictRequest()
    request.model_spec.name, request.model_spec.signature_name = flags.model, flags.signature
    if flags.model_version:
        request.model_spec.version.value = flags.model_version
    for name in inputs[0]:
        try:
            request.inputs[name].CopyFrom(tf.make_tensor_proto([row[name] for row in inputs]))
        except (TypeError, ValueError):
            raise UserError(f"{name} must have one type and one shape in every input. Pad it.") from None
    try:
        with grpc.insecure_channel(flags.server, [("grpc.max_receive_message_length", -1)]) as channel:
            response = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(
                request, flags.timeout
            )
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            raise UserError(
                f"No answer from TF Serving at {flags.server} ({error.details()}). {_PORTS}"
            ) from None
        raise UserError(f"The server said: {error.details()}") from None
    return to_rows({name: tf.make_ndarray(proto) for name, proto in response.outputs.items()})


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))
