from tests.export.conftest import expected, export, exported, source  # noqa: F401
