import threading

from bert_tf.binaries import memory


def test_a_warning_comes_before_the_system_would_kill_the_run(monkeypatch, tmp_path, caplog):
    (tmp_path / "memory.max").write_text("1000000\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "absent", tmp_path / "memory.max"])
    memory._watch(threading.Event())
    assert "Memory is nearly full" in caplog.text
    assert "--gradient_accumulation_steps" in caplog.text
