"""The real W&B runs offline only. A stand-in shows what is asked of a server."""

import json
import shutil
import sys
from types import SimpleNamespace

import pytest

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.runs.records import read_metrics
from jaxrl_apdac.training.status import Status
from tests.counting import SETTINGS, Counting, assert_complete, counting_run, run_silently


def train(out, trainer=None, **options):
    said = []
    run = counting_run(out, trainer, **{"wandb": True, "save_every": 20} | options)
    run_silently(run, [], Status(say=said.append))
    return [line for line in said if "W&B" in line]


def crashing(at):
    def crash(seed, step):
        if step == at:
            raise ZeroDivisionError
        return -1.0

    return Counting(crash)


@pytest.fixture
def offline(monkeypatch, tmp_path):
    wandb = pytest.importorskip("wandb")
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "PROJECT": "mine"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    yield
    wandb.teardown()


def read_offline(seed):
    """The run, its rows and its summary. The file is a LevelDB log, here of a single block."""
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    [file] = seed.glob("wandb/offline-run-*/*.wandb")
    data, records = file.read_bytes()[7:], []
    while data:
        end = 7 + int.from_bytes(data[4:6], "little")
        records.append(Record.FromString(data[7:end]))
        data = data[end:]
    [run] = [record.run for record in records if record.HasField("run")]
    rows = [
        {"step": own.history.step.num}
        | {k: v for k, v in values(own.history.item).items() if k[0] != "_"}
        for own in records
        if own.HasField("history")
    ]
    summary = values(item for record in records for item in record.summary.update)
    return run, values(run.config.update), rows, summary


def test_offline_each_seed_has_one_run_with_every_row_once(tmp_path, offline):
    first, second = (tmp_path / f"count/run/seed-00{seed}" for seed in range(2))
    train(tmp_path, wandb=False)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, crashing(60), steps=70)
    before, _, rows, _ = read_offline(first)
    assert [row["step"] for row in rows] == [10, 20, 30, 40]  # 50 will be written again
    assert train(tmp_path, steps=70, seeds=2) == []
    for number, seed in enumerate((first, second)):
        run, config, rows, summary = read_offline(seed)
        assert rows == read_metrics(seed)[0]
        assert (run.project, run.run_group) == ("mine", "count/run")
        assert run.display_name == f"count/run/{seed.name}"
        assert config.items() >= (SETTINGS | {"seed": number}).items()
        assert summary["final/test/return"] == 70
        assert (run.run_id == before.run_id) == (number == 0)


@pytest.fixture
def server(monkeypatch):
    """It keeps whatever rows it is sent, by the run's id."""
    fake = SimpleNamespace(rows={}, Settings=dict, login=lambda **_: True, breaks_at=None)
    fake.setup = lambda: SimpleNamespace(settings=SimpleNamespace(mode="online"))

    def init(*, id, resume, settings, **_):
        assert resume == "allow"
        rows = fake.rows.setdefault(id, [])

        def log(row, step, commit):
            if step == fake.breaks_at:
                raise ConnectionError("no route")
            rows.append({"step": step} | row)

        def finish():
            if fake.breaks_at == "finish":
                del rows[1:]
                if settings.get("finish_timeout_raises"):
                    raise TimeoutError("Timed out finishing run.")

        step = rows[-1]["step"] + 1 if rows else 0
        return SimpleNamespace(step=step, log=log, summary={}, finish=finish)

    fake.init = init
    monkeypatch.setitem(sys.modules, "wandb", fake)
    return fake


def test_a_server_gets_every_row_once_through_a_crash_and_a_failure_of_its_own(tmp_path, server):
    seed = tmp_path / "count/run/seed-000"
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, crashing(40), steps=70)
    server.breaks_at = 50
    [message] = train(tmp_path, steps=70)
    assert "W&B failed: no route" in message
    assert_complete(seed, 70)
    server.breaks_at = None
    assert train(tmp_path, steps=70) == []
    assert list(server.rows.values()) == [read_metrics(seed)[0]]

    shutil.rmtree(seed)
    train(tmp_path)
    assert len(server.rows) == 2  # another run of the same name is not taken for the first


def test_an_upload_that_times_out_fails_no_run_and_is_sent_by_the_same_command(tmp_path, server):
    seed, server.breaks_at = tmp_path / "count/run/seed-000", "finish"
    [message] = train(tmp_path, steps=70)
    assert "the same command sends the rest" in message
    assert_complete(seed, 70)
    server.breaks_at = None
    assert train(tmp_path, steps=70) == []
    assert list(server.rows.values()) == [read_metrics(seed)[0]]


def test_a_missing_login_or_extra_is_named_before_anything_is_written(
    tmp_path, server, monkeypatch
):
    server.login = lambda **_: False
    with pytest.raises(InputError, match="wandb login"):
        train(tmp_path)
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match="pip install wandb"):
        train(tmp_path)
    assert not any(tmp_path.iterdir())
