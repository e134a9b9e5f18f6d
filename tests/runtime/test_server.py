"""The server, on loopback."""

import base64
import contextlib
import json
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uvicorn

import bert_tf
from bert_tf.runtime import server
from bert_tf.runtime.model import Model
from bert_tf.runtime.versions import Versions
from tests.export.dev_sets import largest_difference
from tests.export.models import SENTENCES, inputs_for
from tests.support import ROOT

STORED = ROOT / "tests/stored/exports"  # A classifier of pairs, with the labels no and yes.
PAIR = {"text": "a b c", "text_b": "c a"}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, body=None):
    """The status, and the body as JSON if it is that."""
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    try:
        response = DIRECT.open(url, data, timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        is_json = response.headers["content-type"] == "application/json"
        return response.status, json.load(response) if is_json else response.read().decode()


@contextlib.contextmanager
def serving(source, load=Model):
    """Yields a function from a path and a body to the response."""
    with server.listen("127.0.0.1", 0) as listener:
        app = server.Server(Versions(str(source), load), "m").app
        running, port = uvicorn.Server(uvicorn.Config(app, log_config=None)), listener.getsockname()[1]
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            yield lambda path, body=None: fetch(f"http://127.0.0.1:{port}{path}", body)
        finally:
            running.should_exit = True
            thread.join()


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("It never happened.")


class Gated(Model):
    """Notes the size of each batch, and answers only while its gate is open."""

    def __init__(self, folder):
        super().__init__(folder)
        self.batches, self.gate = [], threading.Event()
        self.gate.set()

    def answer(self, records):
        self.batches.append(len(records))
        self.gate.wait()
        return super().answer(records)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["classifier", "regressor", "multi_label", "squad", "tagger", "chooser", "embedder", "fill_mask"]
)
def test_every_task_gives_the_saved_models_tensors(export, exported, name):
    inputs = [row for row in inputs_for(name)[5:] if len(row.get("choices", "ab")) == 2]
    columns = {key: [row[key] for row in inputs] for key in inputs[0]}
    model, signature = (
        (exported("embedder"), name) if name == "fill_mask" else (exported(name), "serving_default")
    )
    decode = np.vectorize(bytes.decode, otypes=[object])
    tensors = model.served(
        signature, **{key: np.char.encode(np.array(texts)) for key, texts in columns.items()}
    )
    wanted = {key: (decode(each) if each.dtype == object else each).tolist() for key, each in tensors.items()}

    # A multi-label model stands in for all that TensorFlow runs.
    source = model.flags["init_checkpoint"] if name == "multi_label" else export(name, "litert")
    with serving(source, lambda folder: bert_tf.Predictor(folder).answerer) as ask:
        outputs = ask("/v1/models/m:predict", {"inputs": columns})[1]["outputs"]
        rows = ask("/v1/models/m:predict", {"instances": inputs})[1]["predictions"]
        described = ask("/v1/models/m/metadata")[1]["metadata"]["signature_def"]["signature_def"][
            "serving_default"
        ]
    if len(wanted) == 1:
        assert max(largest_difference(each, *wanted.values()) for each in (outputs, rows)) < 1e-4
    else:
        assert largest_difference(outputs, wanted) < 1e-4
        assert largest_difference({key: [row[key] for row in rows] for key in outputs}, wanted) < 1e-4
    for side in ("inputs", "outputs"):
        ours = {
            key: (info["dtype"], len(info["tensor_shape"]["dim"])) for key, info in described[side].items()
        }
        types = {1: "DT_FLOAT", 3: "DT_INT32", 7: "DT_STRING"}
        theirs = getattr(model.served.signatures[signature], side).items()
        assert ours == {key: (types[info.dtype], len(info.tensor_shape.dim)) for key, info in theirs}


def test_status_and_errors_are_tf_servings():
    with serving(STORED / "litert") as ask:
        state = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        assert (
            ask("/v1/models/m") == ask("/v1/models/m/versions/1") == (200, {"model_version_status": [state]})
        )
        plain = ask(
            "/v1/models/m/versions/1:predict", {"signature_name": "serving_default", "instances": [PAIR]}
        )
        encoded = PAIR | {"text": {"b64": base64.b64encode(b"a b c").decode()}}
        assert plain[0] == 200 and ask("/v1/models/m:predict", {"instances": [encoded]}) == plain
        assert ask("/health")[0] == ask("/ready")[0] == 200

        missing = (404, {"error": "Servable not found for request: Latest(half)"})
        assert ask("/v1/models/half:predict", {"instances": [PAIR]}) == missing
        assert ask("/v1/models/m/versions/2:predict", {"instances": [PAIR]})[0] == 404
        assert ask("/v1/models/m:regress", {})[1] == {"error": "Malformed request: POST /v1/models/m:regress"}
        assert ask("/v1/models/m:predict") == (400, {"error": "Malformed request: GET /v1/models/m:predict"})
        for body in (
            b"",
            b"[" * 100_000,
            b"\xff",
            [PAIR],
            {"instances": []},
            {"instances": ["one text"]},
            {"instances": [PAIR | {"text": 5}]},
            {"instances": [PAIR | {"other": "x"}]},
            {"instances": [PAIR], "inputs": [PAIR]},
            {"instances": [PAIR], "signature_name": "tokens"},
            {"inputs": {"text": ["a"], "text_b": ["a", "b"]}},
        ):
            status, answer = ask("/v1/models/m:predict", body)
            assert (status, list(answer)) == (400, ["error"])
        assert 'bert_tf_request_seconds_count{route="predict",status="400"} 11.0' in ask("/metrics")[1]


def test_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(server, "MAX_BYTES", 50_000)
    with serving(STORED / "litert") as ask:
        assert ask("/v1/models/m:predict", {"instances": [PAIR | {"text": "a" * 50_000}]})[0] == 413
        status, answer = ask("/v1/models/m:predict", {"instances": [PAIR] * 1025})
        assert status == 413 and "1,024 inputs" in answer["error"]


def test_waiting_requests_share_a_batch_and_a_full_queue_is_refused(monkeypatch):
    monkeypatch.setattr(server, "MAX_WAITING", 4)
    model, texts = Gated(STORED / "litert"), ["a", "b b", "c d e", "f", "g h"]
    with serving("any", lambda _: model) as ask, ThreadPoolExecutor(5) as pool:
        model.gate.clear()
        try:
            requests = [{"instances": [PAIR | {"text": text}]} for text in texts]
            futures = [pool.submit(ask, "/v1/models/m:predict", requests[0])]
            wait_for(lambda: len(model.batches) == 2)
            futures += [pool.submit(ask, "/v1/models/m:predict", request) for request in requests[1:]]
            wait_for(lambda: "bert_tf_waiting_requests 4.0" in ask("/metrics")[1])
            assert ask("/v1/models/m:predict", requests[0])[0] == 429
        finally:
            model.gate.set()
        confidences = [future.result()[1]["predictions"][0]["confidence"] for future in futures]
    assert model.batches[1:] == [1, 4]
    wanted = [
        answer["confidence"] for answer in Model(STORED / "litert").predict([(text, "c a") for text in texts])
    ]
    assert confidences == pytest.approx(wanted, abs=1e-6) and len(set(wanted)) == 5


def test_a_new_version_is_taken_up_and_a_broken_one_is_not(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(server, "SECONDS_BETWEEN_LOOKS", 0.01)
    shutil.copytree(STORED / "litert", tmp_path / "1")
    with serving(tmp_path) as ask:

        def answering_version():
            assert ask("/v1/models/m:predict", {"instances": [PAIR]})[0] == 200
            return ask("/v1/models/m")[1]["model_version_status"][0]["version"]

        shutil.copytree(STORED / "onnx", tmp_path / "2", ignore=shutil.ignore_patterns("*.onnx"))
        wait_for(lambda: "Version 2 cannot be loaded" in caplog.text)
        assert answering_version() == "1"
        shutil.copy(STORED / "onnx/onnx/model.onnx", tmp_path / "2/onnx")
        wait_for(lambda: answering_version() == "2")
        shutil.rmtree(tmp_path / "2")
        wait_for(lambda: answering_version() == "1")


def test_reranking_puts_the_most_relevant_first():
    documents = ["a", "b b", "c d e", "f"]
    scores = [
        each["probabilities"]["yes"] for each in Model(STORED / "onnx").predict([("a", d) for d in documents])
    ]
    with serving(STORED / "onnx") as ask:
        results = ask("/v1/rerank", {"query": "a", "documents": documents, "top_n": 3})[1]["results"]
        assert "gives no embeddings" in ask("/v1/embeddings", {"input": "a"})[1]["error"]["message"]
    assert [result["index"] for result in results] == np.argsort(scores)[::-1][:3].tolist()
    assert results[0]["relevance_score"] == pytest.approx(max(scores))


@pytest.mark.slow
def test_embeddings_come_as_floats_or_as_base64(export):
    wanted = [answer["embedding"] for answer in Model(export("embedder", "onnx")).predict(SENTENCES[:3])]
    with serving(export("embedder", "onnx")) as ask:
        data = ask("/v1/embeddings", {"model": "any", "input": SENTENCES[:3]})[1]["data"]
        [one] = ask("/v1/embeddings", {"input": SENTENCES[0], "encoding_format": "base64"})[1]["data"]
        assert ask("/v1/embeddings", {"input": "a", "dimensions": 3})[0] == 400
        assert ask("/v1/embeddings", {"input": [[1, 2]]})[0] == 400
    np.testing.assert_allclose([each["embedding"] for each in data], wanted, atol=1e-5)
    np.testing.assert_allclose(np.frombuffer(base64.b64decode(one["embedding"]), "<f4"), wanted[0], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("is_alone", [False, True])
def test_the_commands_listen_on_loopback_log_no_text_and_finish_on_sigterm(export, is_alone):
    folder = export("classifier", "litert")
    command = (
        ["-B", folder / "run.py", "--serve"]
        if is_alone
        else ["-m", "bert_tf", "serve", f"--init_checkpoint={folder.parent}"]
    )
    with subprocess.Popen(
        [sys.executable, *command, "--port=0"], cwd=ROOT, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
            assert url.startswith("http://127.0.0.1:") and url.endswith("/v1/models/classifier")
            request = {"instances": [{"text": "Qzprivate " * 40, "text_b": "a"}] * 1000}
            with ThreadPoolExecutor(1) as pool:
                response = pool.submit(fetch, f"{url}:predict", request)
                wait_for(
                    lambda: "bert_tf_batch_inputs_count 1.0" in fetch(url.partition("/v1")[0] + "/metrics")[1]
                )
                process.send_signal(signal.SIGTERM)
                assert len(response.result()[1]["predictions"]) == 1000
            assert "Qzprivate" not in process.stderr.read()
        finally:
            process.kill()
