from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from bert_tf.devices.inference import Inference
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.options.model import DeviceOptions


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("batch_size", [1, 3, 4, 50])
def test_inference_gives_every_example_once_in_order(batch_size, xla):
    devices = Devices(DeviceOptions(distribution_strategy="mirrored", xla=xla))
    examples = {"input_mask": np.random.default_rng(0).integers(0, 2, (11, 6)), "n": np.arange(11) + 1}
    infer = Inference(devices, lambda batch, mode: {"twice": 2 * batch["n"]}, list(examples), batch_size)
    assert devices.replicas == 2
    assert infer(examples)["twice"].tolist() == list(range(2, 24, 2))


@pytest.fixture
def tpu(monkeypatch):
    calls = mock.Mock()
    calls.strategy.return_value = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    monkeypatch.delenv("TPU_NAME", raising=False)
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", calls.resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", calls.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", calls.initialize)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", calls.strategy)
    return calls


def test_a_remote_tpu_is_initialised_and_never_becomes_the_default_device(tpu):
    devices = Devices(DeviceOptions(use_tpu=True, tpu_name="pod", tpu_zone="zone", gcp_project="project"))
    resolver = tpu.resolver.return_value
    assert tpu.mock_calls == [
        mock.call.resolver("pod", zone="zone", project="project"),
        mock.call.connect(resolver, make_master_device_default=False),
        mock.call.initialize(resolver),
        mock.call.strategy(resolver),
    ]
    assert devices.mode.fixed_shapes


def test_the_stock_wheel_is_named_as_the_cause(tpu):
    with pytest.raises(UserError, match=r"no TPU kernels.*tensorflow-tpu"):
        Devices(DeviceOptions(use_tpu=True, tpu_name="local"))
    assert not tpu.mock_calls


def test_a_tpu_with_no_name_is_never_looked_up(tpu):
    with pytest.raises(UserError, match="--tpu_name"):
        Devices(DeviceOptions(distribution_strategy="tpu"))
    assert not tpu.mock_calls


@pytest.mark.parametrize(("gpus", "num_gpus", "expected"), [(4, None, 4), (4, 2, 2)])
def test_all_visible_gpus_are_the_default(monkeypatch, gpus, num_gpus, expected):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [object()] * gpus)
    monkeypatch.setattr("bert_tf.devices.gpus.claim", mock.Mock())
    mirrored = mock.Mock(return_value=tf.distribute.OneDeviceStrategy("CPU:0"))
    monkeypatch.setattr(tf.distribute, "MirroredStrategy", mirrored)
    Devices(DeviceOptions(num_gpus=num_gpus))
    mirrored.assert_called_once_with([f"GPU:{n}" for n in range(expected)])


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        ("{", {}, "TF_CONFIG must be JSON"),
        (
            '{"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 3}}',
            {},
            "in the cluster",
        ),
        ("", {"distribution_strategy": "multi_worker_mirrored"}, "needs the cluster"),
        ("", {"num_gpus": 99}, "--num_gpus"),
    ],
)
def test_missing_devices_are_named(monkeypatch, config, options, cause):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(UserError, match=cause):
        Devices(DeviceOptions(**options))
