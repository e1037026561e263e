"""Every command reads a path the same way."""

import pytest
import submitit  # noqa: F401  # it sets up logging, which within a test closes pytest's capture

from jaxrl_apdac import InputError, train
from tests import tiny

COMMANDS = [
    "apdac --env=bigfish --out=PATH",
    "april --env=navworld --out=PATH",
    "april --env=pong --videos=PATH",
    "evaluate PATH",
    "evaluate . --out=PATH",
    "report PATH",
    "sweep PATH",
    "sweep small --set out=PATH",
]


@pytest.mark.parametrize(
    ("path", "message"), [("gs://bucket/runs", "is a URL"), ("~nosuchuser/runs", "not known")]
)
def test_urls_and_unknown_homes_are_refused(command, tmp_path, monkeypatch, path, message):
    monkeypatch.chdir(tmp_path)
    for words in COMMANDS:
        tiny.assert_refused(command(*words.replace("PATH", path).split()), message)
    with pytest.raises(InputError, match=message):
        train("bigfish", out=path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--eval-episodes=1e12", "at most 1,000,000"),
        ("--epochs=1e20", "--epochs must be at most"),
    ],
    ids=["episodes", "setting"],
)
def test_sizes_that_no_machine_takes_are_refused(command, tmp_path, flag, message):
    tiny.assert_refused(command(*tiny.TRAIN, "--out", tmp_path, flag), message)
    assert not list(tmp_path.iterdir())
