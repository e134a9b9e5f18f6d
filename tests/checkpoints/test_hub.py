"""Hub names, against a stand-in on loopback and against a closed port."""

import dataclasses
import hashlib
import http.server
import json
import re
import socket
import threading

import huggingface_hub
import pytest
from huggingface_hub import constants

from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.checkpoints.sentence_modules import SentenceModules
from bert_tf.errors import UserError
from tests.checkpoints.models import assert_same, random_checkpoint

CHECKPOINT, COMMIT = random_checkpoint(do_lower_case=False), "a" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the server's `folder` as the models `owner/model` and `roberta-base`."""

    def do_HEAD(self):
        folder = self.server.folder
        self.server.asked.append(self.path.rpartition("/")[2])
        file = re.fullmatch("/(owner/model|roberta-base)/resolve/[^/]+/(.+)", self.path)
        if re.match("/api/models/(owner/model|roberta-base)", self.path):
            siblings = [{"rfilename": str(path.relative_to(folder))} for path in folder.rglob("*.*")]
            status, body = 200, json.dumps({"id": "owner/model", "siblings": siblings}).encode()
        elif file:
            status, body = 200, (folder / file[2]).read_bytes()
        else:
            status, body = 404, b""
        self.send_response(status)
        etag = hashlib.sha256(body).hexdigest()
        for header, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, "ETag": etag}.items():
            self.send_header(header, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


def point_at(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    )


@pytest.fixture
def hub(tmp_path, monkeypatch):
    write_model_folder(CHECKPOINT, str(tmp_path / "served"))
    (tmp_path / "served" / "pytorch_model.bin").touch()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.asked = tmp_path / "served", []
        point_at(monkeypatch, server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_only_the_needed_files_are_downloaded_and_the_cache_outlives_the_hub(hub, monkeypatch):
    assert_same(load_checkpoint("owner/model"), CHECKPOINT)
    assert "pytorch_model.bin" not in hub.asked
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_at(monkeypatch, closed.getsockname()[1])
        assert_same(load_checkpoint("owner/model"), CHECKPOINT)
        with pytest.raises(UserError, match="the Hub cannot be reached"):
            load_checkpoint("owner/other")


def test_a_revision_is_asked_for_and_its_commit_recorded(hub):
    assert load_checkpoint("owner/model@v1.0").origin == {"name": "owner/model", "commit": COMMIT}
    assert hub.asked[0] == "v1.0"


def test_a_pull_request_is_a_revision_also_offline(hub, monkeypatch):
    assert_same(load_checkpoint("owner/model@refs/pr/7"), CHECKPOINT)
    assert hub.asked[0] == "refs%2Fpr%2F7"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_same(load_checkpoint("owner/model@refs/pr/7"), CHECKPOINT)


@pytest.mark.parametrize("name", ["roberta-base", "roberta-base@refs/pr/7"])
def test_a_name_with_no_owner(hub, name):
    assert_same(load_checkpoint(name), CHECKPOINT)


def test_a_model_that_is_partly_cached_never_loses_its_pooling(hub, monkeypatch):
    encoder = dataclasses.replace(CHECKPOINT, sentence=SentenceModules(("cls",), max_seq_length=9))
    write_model_folder(encoder, str(hub.folder))
    for file in ("config.json", "model.safetensors", "vocab.txt", "tokenizer_config.json"):
        huggingface_hub.hf_hub_download("owner/model", file)  # As Transformers' AutoModel leaves the cache.
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(UserError, match=r"only a part of owner/model.*modules\.json"):
            load_checkpoint("owner/model")
    assert load_checkpoint("owner/model").sentence == encoder.sentence
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_checkpoint("owner/model").sentence == encoder.sentence


def test_an_unknown_name(hub):
    with pytest.raises(UserError, match="neither a path nor a model"):
        load_checkpoint("owner/other")


def test_another_kind_of_model_is_refused_before_its_weights_are_downloaded(hub):
    (hub.folder / "config.json").write_text('{"model_type": "albert"}')
    with pytest.raises(UserError, match="albert"):
        load_checkpoint("owner/model")
    assert "model.safetensors" not in hub.asked


def test_a_model_with_only_a_pickle(hub):
    (hub.folder / "model.safetensors").unlink()
    with pytest.raises(UserError, match="never opens"):
        load_checkpoint("owner/model")
    assert "pytorch_model.bin" not in hub.asked


@pytest.mark.parametrize(
    "path", ["", "out", "./a/b", "a/b/c", "served/best", "tiny/bert_model.ckpt", "a/b.zip"]
)
def test_a_wrong_path_is_not_taken_to_the_hub(hub, path, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="does not exist"):
        load_checkpoint(path)
    assert hub.asked == []
