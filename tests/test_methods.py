"""A user's `Method` in training, evaluation, sweeps and reports."""

import json
import shlex
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxrl_apdac
from jaxrl_apdac import InputError, PPOConfig, evaluate, load_policy, methods, ppo
from jaxrl_apdac.families.registry import resolve
from jaxrl_apdac.runs.policy_file import read_policy, write_policy
from jaxrl_apdac.runs.records import read_run, read_scores
from tests import april_tiny, my_methods, tiny
from tests.my_methods import dial, small, small_method, smooth
from tests.sweep.helpers import APDAC, jobs_of, write

FILE = Path(my_methods.__file__).resolve()
EXAMPLES = Path(__file__).resolve().parents[1] / "docs/examples"
SHORT = {"steps": 16, "eval_every": 8, "eval_episodes": 6, "curve_episodes": 6}
RUN = Path("Dial/small")


def train(out, algo=small, env=dial, **flags):
    return jaxrl_apdac.train(env, algo, **SHORT | {"quiet": True, "out": out} | flags) / "seed-000"


def as_flags(values):
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def weights(seed):
    return read_policy(seed / "policy.safetensors")[0]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A seed that was trained through references to the user's file. Leave it as it is."""
    return train(tmp_path_factory.mktemp("runs"), f"{FILE}:small", f"{FILE}:dial", noise_coef=0.5)


@pytest.fixture
def seed(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / RUN / "seed-000")


def test_the_fields_of_the_config_are_flags_and_the_command_resumes_exactly(
    command, trained, tmp_path
):
    flags = [f"--env={FILE}:dial", f"--algo={FILE}:small", "--noise-coef=0.5", f"--out={tmp_path}"]
    for steps in (8, 16):
        assert command("apdac", *flags, *as_flags(SHORT | {"steps": steps})).status == 0
    tiny.assert_same_seed(tmp_path / RUN / "seed-000", trained)
    assert tiny.rows(trained)[-1]["noise_coef"] == 0.5
    run = read_run(trained)
    assert (run["settings"]["hidden"], run["settings"]["num_envs"]) == (4, 2)
    assert run["origin"] == {
        "label": "Small <net>",
        "derived_from": "apdac",
        "algo": f"{FILE}:small",
        "env": f"{FILE}:dial",
    }


def test_evaluate_repeats_the_score_from_the_objects_and_films(seed, capsys):
    result = evaluate(seed, env=dial, algo=small, video=True, videos=1, quiet=True)
    assert result.returns == {"test": {0: read_scores(seed)["returns"]["test"]}}
    assert {"test.csv", "test-0.gif"} <= {file.name for file in result.files}
    assert all(file.exists() for file in result.files)
    assert capsys.readouterr() == ("", "")


def test_evaluate_runs_no_code_unasked_and_prints_a_command_that_works(command, seed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jaxrl_apdac.base.user_code.import_place", lambda place: pytest.fail(place))
        outcome = command("evaluate", seed)
    tiny.assert_refused(outcome, f"needs the code in '{FILE}:dial' and '{FILE}:small'")
    words = shlex.split(outcome.err.partition("evaluate ")[2])
    assert command("evaluate", *words).status == 0
    assert command("evaluate", seed, "--import-code").status == 0


@pytest.mark.parametrize("setting", ["gymnasium_id", "env"])
def test_a_module_in_a_stored_gymnasium_id_is_not_imported_either(seed, setting):
    arrays, header = read_policy(seed / "policy.safetensors")
    del header["origin"]["env"]
    header["settings"][setting] = "no_such_module:Game-v0"
    write_policy(seed / "policy.safetensors", arrays, header)
    with pytest.raises(InputError, match="needs the code in 'no_such_module:Game-v0'"):
        evaluate(seed, algo=small)


def test_loading_a_policy_needs_the_method_that_made_its_network(trained):
    frames = np.zeros((2, 7, 10, 1), np.uint8)
    assert load_policy(trained, method=small).predict(frames).logits.shape == (2, 3)
    with pytest.raises(InputError, match=r"network of your own, Small.*method=\.\.\."):
        load_policy(trained)
    with pytest.raises(InputError, match="not the one that this policy was trained with"):
        load_policy(trained, method=smooth)


@pytest.mark.parametrize("first_seed", [0, 1])
def test_a_network_with_the_same_weights_but_other_sums_is_refused(seed, tmp_path, first_seed):
    before = tiny.contents(tmp_path)
    with pytest.raises(InputError, match="trained with another network"):
        train(tmp_path, smooth, noise_coef=0.5, first_seed=first_seed)
    assert tiny.contents(tmp_path) == before


def test_the_report_shows_the_label_as_text_and_keeps_changed_networks_apart(
    command, seed, tmp_path
):
    other = shutil.copytree(seed, tmp_path / "elsewhere" / RUN / "seed-001")
    (other / "policy.safetensors").unlink()
    run = read_run(other) | {"seed": 1}
    run["network"]["fingerprint"]["outputs"][0][0] += 10
    (other / "run.json").write_text(json.dumps(run))
    outcome = command("report", tmp_path, "--resamples=100")
    assert "2 methods" in outcome.out
    assert "Small &lt;net&gt;" in (tmp_path / "report/index.html").read_text()


def test_fine_tuning_starts_from_the_policy_and_records_it(seed, tmp_path):
    idle = {"learning_rate": 1e-30, "noise_coef": 0.5, "steps": 8}
    tuned = train(tmp_path, init_from=seed, **idle)
    assert tuned.parent.name == "small-finetuned"
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-9), weights(tuned), weights(seed))
    record = {"path": str(seed / "policy.safetensors"), "env": "Dial", "algo": "small"}
    assert read_run(tuned)["init_from"] == record | {"seed": 0, "step": 16}
    moved = seed.rename(tmp_path / "moved")
    train(tmp_path, init_from=moved, **idle)
    arrays, header = read_policy(moved / "policy.safetensors")
    write_policy(moved / "policy.safetensors", {k: x + 1 for k, x in arrays.items()}, header)
    with pytest.raises(InputError, match="--init-from was"):
        train(tmp_path, init_from=moved, **idle)


def test_a_policy_of_another_network_cannot_be_fine_tuned(trained, tmp_path):
    with pytest.raises(InputError, match="whose network is not this run's"):
        train(tmp_path, init_from=trained, hidden=5)
    assert not list(tmp_path.iterdir())


def test_a_setting_added_to_the_config_later_leaves_the_run_resumable(seed, tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Later(my_methods.SmallConfig):
        extra: int = 1

    later = small_method(config=Later)
    with pytest.raises(InputError, match="--extra was None, now 2"):
        train(tmp_path, later, noise_coef=0.5, extra=2)
    assert read_scores(train(tmp_path, later, noise_coef=0.5, steps=24))["step"] == 24


def test_training_past_the_end_of_annealing_is_refused():
    assert resolve(None, "maze", None, {"anneal_steps": "1M", "steps": "1M"}).budget <= 10**6
    with pytest.raises(InputError, match="to zero at step 1,000,000"):
        resolve(None, "maze", None, {"anneal_steps": "1M", "steps": "2M"})


class Broken(nn.Module):
    @nn.compact
    def __call__(self, frames):
        return frames @ frames


@pytest.mark.parametrize(
    "broken",
    [
        {"network": lambda config, standard: Broken()},
        {"agent": partial(ppo, objective=lambda config, predict, batch, key: batch["nothing"])},
    ],
)
def test_a_method_that_fails_on_its_first_call_writes_nothing(tmp_path, broken):
    with pytest.raises((TypeError, KeyError)):
        train(tmp_path, small_method(**broken))
    assert not list(tmp_path.iterdir())


class Undecorated(PPOConfig):
    extra: int = 1


@dataclass(frozen=True, kw_only=True)
class Untyped(PPOConfig):
    gamma = 0.5


@dataclass(frozen=True, kw_only=True)
class Listed(PPOConfig):
    sizes: tuple[int, ...] = (1, 2)


@dataclass(frozen=True, kw_only=True)
class Clashing(PPOConfig):
    width: float = 2.0


@pytest.mark.parametrize(
    ("name", "parts", "message"),
    [
        ("../up", {}, "small letters"),
        ("ppo", {}, "is a built-in method"),
        ("mine", {"network": Broken}, "must be a function that makes the network"),
        ("mine", {"network": lambda config, standard: Broken}, "instance of a Linen module"),
        ("mine", {"config": dict}, "extends PPOConfig"),
        ("mine", {"config": Undecorated}, "needs @dataclass"),
        ("mine", {"config": Untyped}, "gamma needs its type"),
        ("mine", {"config": Listed}, "sizes must be a bool"),
        ("mine", {"config": Clashing}, "--width is a flag already"),
        ("mine", {"defaults": {"gama": 0.5}}, "Did you mean 'gamma'"),
        ("mine", {"defaults": {"gamma": 2}}, "gamma must be at least 0 and at most 1"),
        ("mine", {"per_game": {"maze": {"epocs": 2}}}, "Did you mean 'epochs'"),
        ("mine", {"omits": ["widht"]}, "Did you mean 'width'"),
    ],
)
def test_a_mistake_in_a_method_is_named(tmp_path, name, parts, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, methods.apdac.derive(name, **parts))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algo=nowhere.py:small"], "there is no file"),
        (["--algo=no_module:small"], "cannot import 'no_module'"),
        ([f"--algo={FILE}:smal"], "Did you mean 'small'"),
        ([f"--algo={FILE}:dial"], "must be a Method"),
        ([f"--algo={FILE}:pixelwise"], "Derive it from a method in jaxrl_apdac.methods.PROCGEN"),
        ([f"--algo={FILE}:small", "--width=2"], "--width makes no difference"),
        (["--noise-coef=1"], "unknown flag"),
    ],
)
def test_a_mistake_in_a_reference_is_named(command, tmp_path, flags, message):
    tiny.assert_refused(command("apdac", "--env=maze", *flags, f"--out={tmp_path}"), message)
    assert not list(tmp_path.iterdir())


def test_defaults_go_from_the_config_to_the_method_to_the_game_to_the_flags():
    @dataclass(frozen=True, kw_only=True)
    class Mine(methods.PROCGEN["daac"].config):
        value_every: int = 2

    mine = methods.PROCGEN["daac"].derive(
        "mine", config=Mine, defaults={"width": 3}, per_game={"Maze": {"width": 4}}
    )

    def values(game, **flags):
        found = resolve(None, game, mine, {"preset": "strong"} | flags).values
        return found["value_every"], found["advantage_coef"], found["width"]

    assert values("bigfish") == (2, 0.05, 3)  # DAAC's own values for this game are 32 and 0.05
    assert values("maze") == (2, 0.25, 4)
    assert values("maze", width=1, value_every=5) == (5, 0.25, 1)


def test_a_sweep_takes_the_fields_as_keys_and_its_jobs_work_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    file = write(tmp_path, APDAC | {"algo": "drac.py:drac", "drac_coef": [0.1, 1.0]})
    jobs = jobs_of(file)
    assert [job.folder.name for job in jobs] == ["drac,drac_coef=0.1", "drac,drac_coef=1.0"]
    assert {f"--algo={EXAMPLES}/drac.py:drac", "--drac-coef=1.0"} <= set(jobs[1].words)


@pytest.mark.slow
def test_aprils_networks_and_task_can_be_a_users(command, tmp_path):
    sizes = april_tiny.tiny().recorded
    left_out = ("env", "algo", "image_size", "object_radius", "clip_values")
    flags = as_flags({name: x for name, x in sizes.items() if name not in left_out})
    flags += [f"--env={FILE}:labelled", f"--algo={FILE}:pixelwise", f"--out={tmp_path}"]
    assert command("april", *flags, "--steps=72", "--eval-episodes=3").status == 0
    (seed,) = tmp_path.glob("dial/pixelwise*/seed-000")
    assert weights(seed)["pixel.attention.Dense_0.kernel"].shape == (1, 1)
    result = evaluate(seed, sets="inter", import_code=True, video=True, videos=1, quiet=True)
    assert result.returns["inter"][0] == pytest.approx(read_scores(seed)["returns"]["inter"], 1e-6)
    assert any(file.suffix == ".gif" for file in result.files)
    assert command("report", tmp_path, "--resamples=100").status == 0
    assert "add --import-code" in (tmp_path / "report/index.html").read_text()
    assert command("report", tmp_path, "--resamples=100", "--import-code").status == 0
    assert list(tmp_path.glob("report/figures/*-attention-dial.png"))
