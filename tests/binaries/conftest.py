import pytest

from tests import samples


@pytest.fixture(scope="session")
def quick(tmp_path_factory):
    """Flags that train a toy task in seconds, in one run on all its rows."""
    start = samples.write_blank_model(tmp_path_factory.mktemp("blank"))
    return {
        "init_checkpoint": start,
        "do_train": True,
        "learning_rate": 3e-3,
        "train_batch_size": 8,
        "validation_fraction": 0,
    }
