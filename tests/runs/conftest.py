import pickle

import pytest
from orbax.checkpoint import v1 as ocp


@pytest.fixture
def quick_saves(monkeypatch):
    """One file in place of Orbax's many, for tests of what is done with checkpoints."""

    def save(path, contents):
        path.mkdir()
        (path / "contents").write_bytes(pickle.dumps(contents))

    def load(path):
        return pickle.loads((path / "contents").read_bytes())

    monkeypatch.setattr(ocp, "save_checkpointables", save)
    monkeypatch.setattr(ocp, "load_checkpointables", load)
    monkeypatch.setattr("jaxrl_apdac.launch.run.versions", dict)
    monkeypatch.setattr("os.fsync", lambda file: None)
