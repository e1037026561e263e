import shutil

import pytest

from jaxrl_apdac.cli.main import main
from tests import tiny


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The root folder of a tiny run of two seeds on bigfish. Leave it as it is."""
    out = tmp_path_factory.mktemp("runs")
    assert main([*tiny.TRAIN, "--steps=400", f"--out={out}"]) == 0
    return out


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "runs")
