"""Sharing GPUs, against stand-ins for TensorFlow's device settings."""

from unittest import mock

import pytest
import tensorflow as tf

from bert_tf.devices import gpus, strategy
from bert_tf.options.model import DeviceOptions


@pytest.mark.parametrize(
    ("options", "taken"),
    [({"distribution_strategy": "one_device"}, "a"), ({"num_gpus": 2}, "ab"), ({"num_gpus": 0}, "")],
)
def test_only_the_gpus_in_use_are_taken_and_their_memory_grows(options, taken, monkeypatch):
    config = mock.Mock(
        **{
            "get_visible_devices.return_value": list("abc"),
            "get_logical_device_configuration.return_value": None,
        }
    )
    monkeypatch.setattr(tf, "config", config)
    monkeypatch.setattr(strategy, "_STRATEGIES", {})
    with pytest.raises(KeyError):  # The strategy itself would need real ones.
        strategy.Devices(DeviceOptions(**options))
    config.set_visible_devices.assert_called_once_with(list(taken), "GPU")
    assert config.experimental.set_memory_growth.call_args_list == [mock.call(gpu, True) for gpu in taken]


@pytest.mark.parametrize("is_wanted", [True, False])
def test_a_gpu_that_tensorflow_cannot_use_is_mentioned(is_wanted, tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(gpus, "_DEVICE_FILES", str(tmp_path / "nvidia*"))
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpus._mention_unusable.cache_clear()
    gpus.claim(0, is_wanted)
    assert ("bert-tf[gpu]" in caplog.text) == is_wanted
