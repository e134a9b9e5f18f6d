"""Hub names, against a stand-in on loopback and against a closed port."""

import hashlib
import http.server
import json
import socket
import threading

import pytest
from huggingface_hub import constants

from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.errors import UserError
from tests.checkpoints.models import assert_same, random_checkpoint

CHECKPOINT, COMMIT = random_checkpoint(do_lower_case=False), "a" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the server's `folder` as the model `owner/model`."""

    def do_HEAD(self):
        folder, name = self.server.folder, self.path.rpartition("/")[2]
        self.server.asked.append(name)
        if self.path.startswith("/api/models/owner/model"):
            siblings = [{"rfilename": path.name} for path in folder.iterdir()]
            status, body = 200, json.dumps({"id": "owner/model", "siblings": siblings}).encode()
        elif self.path.startswith("/owner/model/resolve/"):
            status, body = 200, (folder / name).read_bytes()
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
