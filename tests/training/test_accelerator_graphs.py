"""What can be known without a TPU or a GPU: the graphs that they would be given."""

import json
import subprocess
import sys

import pytest

from tests import samples
from tests.modeling.test_architectures import SUCCESSORS
from tests.support import ROOT

pytestmark = pytest.mark.slow
# The size of what these give depends on the data, so the host would have to wait for it.
WAITING_OPS = {
    "Where",
    "Unique",
    "UniqueV2",
    "DynamicPartition",
    "ListDiff",
    "TopKV2",
    "PyFunc",
    "EagerPyFunc",
}


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    command = [sys.executable, "-m", "tests.training.accelerator_graphs", tmp_path_factory.mktemp("data")]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("name", samples.TASK_NAMES)
def test_a_tpu_gets_one_program_of_fixed_shapes(graphs, name):
    found = graphs[name]["tpu"]
    assert found["replicas"] == [8]
    assert found["fixed"] and all(found["fixed"])
    assert {"CrossReplicaSum", "While", "ResourceApplyAdam"} <= set(
        found["ops"]
    )  # Sum, accumulation and update.
    assert set(found["lacking"]) <= {"CrossReplicaSum", "TPUReplicateMetadata"}
    assert not WAITING_OPS & set(found["ops"])


def test_a_tpu_packs_short_examples(graphs):
    assert graphs["classification"]["tpu"]["packed"] and graphs["multiple_choice"]["tpu"]["packed"]


@pytest.mark.parametrize("part", ["step", "batch"])
@pytest.mark.parametrize("name", [*samples.TASK_NAMES, *SUCCESSORS])
def test_a_gpu_has_a_kernel_for_every_op_and_the_host_waits_only_for_results(graphs, name, part):
    found = graphs[name]["gpu"][part]
    assert "MatMul" in found["ops"] and not found["lacking"]
    if name != "feature_tagging":  # Outside training, the BiLSTM looks for the words in its graph.
        assert not WAITING_OPS & set(found["ops"]) and found["copies"] == []


def test_a_copy_to_the_host_would_be_found(graphs):
    assert graphs["an int32 gather that is reshaped"] == ["GatherV2 (GatherV2) to Reshape"]
