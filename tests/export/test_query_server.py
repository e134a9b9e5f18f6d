"""tools/query_server.py against stand-ins for TF Serving on loopback, and the real one if installed."""

import concurrent.futures
import contextlib
import http.server
import json
import shutil
import socket
import subprocess
import threading
import time

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from bert_tf.binaries import cli
from tests.export.dev_sets import largest_difference, served_answers
from tools import query_server

PROTOCOLS = ("rest", "grpc")
REQUESTS = {
    "classifier": (
        ["--text=A café.", "--text=🙂", "--text_b=No."],
        [{"text": text, "text_b": "No."} for text in ("A café.", "🙂")],
    ),
    "regressor": (["--text=A boat."], [{"text": "A boat."}]),
    "squad": (["--question=Who?", "--context=Ann rang."], [{"question": "Who?", "context": "Ann rang."}]),
    "chooser": (
        ["--context=She", "--choice=ran", "--choice=sat"],
        [{"context": "She", "choices": ["ran", "sat"]}],
    ),
}


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")


@contextlib.contextmanager
def rest_server(served):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            assert self.path == "/v1/models/bert/metadata"
            signatures = {
                name: {"outputs": dict.fromkeys(value.outputs)} for name, value in served.signatures.items()
            }
            self.reply(200, {"metadata": {"signature_def": {"signature_def": signatures}}})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path not in ("/v1/models/bert:predict", "/v1/models/bert/versions/1:predict"):
                return self.reply(404, {"error": "Servable not found for request"})
            columns = {name: [row[name] for row in body["instances"]] for name in body["instances"][0]}
            try:
                outputs = served(body["signature_name"], **columns)
            except tf.errors.OpError as error:
                return self.reply(400, {"error": error.message})
            lists = [values.tolist() for values in outputs.values()]
            rows = [dict(zip(outputs, row, strict=True)) for row in zip(*lists, strict=True)]
            return self.reply(200, {"predictions": rows if len(outputs) > 1 else lists[0]})

        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body, default=bytes.decode).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextlib.contextmanager
def grpc_server(served):
    class Servicer(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            spec = request.model_spec
            if spec.name != "bert" or spec.version.value > 1:
                context.abort(grpc.StatusCode.NOT_FOUND, "Servable not found for request")
            for name, info in served.signatures[spec.signature_name].inputs.items():
                assert request.inputs[name].dtype == info.dtype
            try:
                outputs = served(
                    spec.signature_name,
                    **{name: tf.make_ndarray(proto) for name, proto in request.inputs.items()},
                )
            except tf.errors.OpError as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, error.message[:2000])
            return predict_pb2.PredictResponse(
                outputs={name: tf.make_tensor_proto(values) for name, values in outputs.items()}
            )

    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Servicer(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(None).wait()


SERVERS = {"rest": rest_server, "grpc": grpc_server}


def query(capsys, protocol, port, *arguments, model="bert"):
    """The answers, or the error message."""
    capsys.readouterr()
    flags = [f"--server=127.0.0.1:{port}", f"--protocol={protocol}", f"--model={model}", *arguments]
    status, printed = cli.run_module(query_server, flags), capsys.readouterr()
    assert status in (0, 2)
    return printed.err if status else [json.loads(line) for line in printed.out.splitlines()]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", REQUESTS)
def test_it_prints_the_models_answers(exported, capsys, protocol, name):
    served, (arguments, inputs) = exported(name).served, REQUESTS[name]
    with SERVERS[protocol](served) as port:
        assert (
            largest_difference(query(capsys, protocol, port, *arguments), served_answers(served, inputs))
            < 1e-5
        )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_tokens_versions_and_the_servers_errors(exported, capsys, protocol):
    served = exported("classifier").served
    tokens = {"input_ids": [2, 43, 3], "input_mask": [1, 1, 1], "segment_ids": [0, 0, 0]}
    with SERVERS[protocol](served) as port:

        def ask(instance, version):
            arguments = [
                "--signature=tokens",
                f"--instance={json.dumps(instance)}",
                f"--model_version={version}",
            ]
            return query(capsys, protocol, port, *arguments)

        expected = served("tokens", **{name: [values] for name, values in tokens.items()})
        np.testing.assert_allclose(ask(tokens, 1)[0]["logits"], expected["logits"][0], atol=1e-5)
        assert "Servable not found" in ask(tokens, 2)
        assert "input_ids must be from 0 to 999" in ask(tokens | {"input_ids": [2, 5000, 3]}, 1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_silent_port_and_bad_flags_are_explained(capsys, protocol):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        port = ours.getsockname()[1]
        assert "Check that it is running" in query(capsys, protocol, port, "--text=a", "--timeout=2")
        assert "Give the inputs" in query(capsys, protocol, port)
        assert "is not JSON" in query(capsys, protocol, port, "--instance={")


@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="needs tensorflow_model_server on the PATH"
)
@pytest.mark.parametrize("name", REQUESTS)
def test_the_real_server(exported, capsys, name):
    model, (arguments, inputs) = exported(name), REQUESTS[name]
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = {"rest": one.getsockname()[1], "grpc": other.getsockname()[1]}
    server = subprocess.Popen(
        [
            "tensorflow_model_server",
            f"--port={ports['grpc']}",
            f"--rest_api_port={ports['rest']}",
            f"--model_config_file={model.folder.parent / 'models.config'}",
            "--enable_batching",
            f"--batching_parameters_file={model.folder.parent / 'batching.config'}",
        ]
    )
    try:
        for _ in range(120):  # It opens its ports once the model has loaded and warmed up.
            assert server.poll() is None
            if "No answer" not in query(capsys, "rest", ports["rest"], *arguments, model=name):
                break
            time.sleep(0.5)
        for protocol, port in ports.items():
            answers = query(capsys, protocol, port, *arguments, model=name)
            assert largest_difference(answers, served_answers(model.served, inputs)) < 1e-4
    finally:
        server.terminate()
        server.wait()
