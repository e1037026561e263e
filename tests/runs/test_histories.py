"""Whatever is done to a run, in whatever order, no finished score is lost or relabelled."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.report.grouping import drop_copies
from jaxrl_apdac.report.loading import load
from jaxrl_apdac.runs.checkpoints import Checkpoints
from jaxrl_apdac.runs.policy_file import read_policy
from jaxrl_apdac.runs.records import read_metrics, read_run, read_scores
from tests.counting import SETTINGS
from tests.runs.histories import contents, folder, returns, train

SEEDS, EPISODES = st.integers(0, 2), st.integers(1, 3)
STRIDES = st.sampled_from([10, 20, 40])
USUAL = SETTINGS | {"algo": "count"}


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.out = Path(tempfile.mkdtemp())
        self.steps, self.seeds = 20, 1
        self.results = {}  # the episodes of every score that there has been, by (seed, step)
        self.copies = set()  # the numbers whose folders hold another seed
        self.deleted = set()  # (seed, name) for files that are still missing

    def teardown(self):
        shutil.rmtree(self.out)

    def command(self, episodes, settings=USUAL, **options):
        before, asked = contents(self.out), range(self.seeds)
        was_done = all(self.is_done(seed, episodes) for seed in asked)
        options |= {"seeds": self.seeds, "episodes": episodes, "settings": settings}
        try:
            with suppress(ZeroDivisionError):
                train(self.out, self.steps, **options)
        except InputError:
            assert contents(self.out) == before
            assert settings != USUAL or any(self.may_be_refused(seed, episodes) for seed in asked)
            return False
        assert not self.copies & set(asked)
        if was_done and not self.deleted:
            assert contents(self.out) == before
        self.deleted = {(s, name) for s, name in self.deleted if not self.file(s, name).exists()}
        for seed in asked:
            if scores := read_scores(folder(self.out, seed)):
                held = len(scores["returns"]["test"])
                assert held >= self.results.get((seed, scores["step"]), 0)
                self.results[seed, scores["step"]] = held
            assert self.is_done(seed, episodes) or {"stop_at", "crash_at"} & options.keys()
        return True

    def file(self, seed, name):
        return folder(self.out, seed) / name

    def is_done(self, seed, episodes):
        own = sorted((step, n) for (s, step), n in self.results.items() if s == seed)
        return bool(own) and own[-1][0] >= self.steps and own[-1][1] >= episodes

    def may_be_refused(self, seed, episodes):
        if seed in self.copies or any(s == seed for s, _ in self.deleted):
            return True
        # More episodes are asked for, of weights that have been trained further.
        if not self.is_done(seed, 0) or self.is_done(seed, episodes):
            return False
        saved = Checkpoints(self.file(seed, "checkpoints")).steps()[-1]
        return saved > read_scores(folder(self.out, seed))["step"]

    @initialize(episodes=EPISODES)
    def begin(self, episodes):
        assert self.command(episodes)

    @rule(episodes=EPISODES)
    def repeat(self, episodes):
        self.command(episodes)

    @rule(more=STRIDES, episodes=EPISODES)
    def extend(self, more, episodes):
        self.steps += more
        self.command(episodes)

    @rule(more=STRIDES, how=st.sampled_from(["stop_at", "crash_at"]), episodes=EPISODES)
    def extend_and_stop(self, more, how, episodes):
        self.steps += more + 10
        self.command(episodes, **{how: self.steps - 10})

    @rule(fewer=STRIDES, episodes=EPISODES)
    def shrink(self, fewer, episodes):
        self.steps = max(10, self.steps - fewer)
        self.command(episodes)

    @rule(seeds=st.integers(1, 3), episodes=EPISODES)
    def add_or_drop_seeds(self, seeds, episodes):
        self.seeds = seeds
        self.command(episodes)

    @rule()
    def change_a_setting(self):
        if self.results:
            assert not self.command(1, USUAL | {"gamma": 0.5})

    @rule(source=SEEDS, number=SEEDS)
    def copy(self, source, number):
        original, copy = folder(self.out, source), folder(self.out, number)
        if source not in self.copies and (original / "run.json").exists() and not copy.exists():
            shutil.copytree(original, copy)
            self.copies.add(number)

    @rule(seed=SEEDS, name=st.sampled_from(["checkpoints", "policy.safetensors", "run.json"]))
    def delete_a_file(self, seed, name):
        if seed not in self.copies and (path := self.file(seed, name)).exists():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
            self.deleted.add((seed, name))

    @rule(seed=SEEDS)
    def delete_a_seed(self, seed):
        shutil.rmtree(folder(self.out, seed), ignore_errors=True)
        self.copies.discard(seed)
        self.deleted = {own for own in self.deleted if own[0] != seed}
        self.results = {key: n for key, n in self.results.items() if key[0] != seed}

    @invariant()
    def no_score_is_lost(self):
        for (seed, step), episodes in self.results.items():
            path = folder(self.out, seed)
            scores = read_scores(path)
            scores = scores if scores["step"] == step else read_scores(path / f"earlier/{step}")
            assert scores == {"step": step, "returns": {"test": returns(seed, step, episodes)}}

    @invariant()
    def the_records_agree(self):
        for seed in {0, 1, 2} - self.copies:
            own = folder(self.out, seed)
            for path in [own, *own.glob("earlier/*")]:
                assert_agree(path, seed)

    @invariant()
    def a_report_counts_each_result_once_and_as_its_own_seeds(self):
        counted = [s for s in drop_copies(load(self.out, {"counting": ()})[0])[0] if s.scores]
        for own in counted:
            assert own.final["returns"]["test"][0] == returns(own.number, own.budget, 1)[0]
        assert len({own.final["returns"]["test"][0] for own in counted}) == len(counted)


def assert_agree(path, seed):
    steps = [row["step"] for row in read_metrics(path)[0] if row["count"] == row["step"]]
    assert steps == list(range(10, 10 * len(steps) + 1, 10))
    scores, checkpoints = read_scores(path), Checkpoints(path / "checkpoints").steps()
    reached = [scores["step"] if scores else 0, *checkpoints]
    if (path / "policy.safetensors").exists():
        weights, header = read_policy(path / "policy.safetensors")
        assert (header["seed"], header["settings"]) == (seed, USUAL)
        reached.append(header["step"])
        assert weights["count"] == header["step"] == max(reached)
    assert max(reached) <= 10 * len(steps) or (path.parent.name == "earlier" and not steps)
    if (path / "run.json").exists():
        run = read_run(path)
        assert (run["seed"], run["settings"]) == (seed, USUAL)
        assert run["steps"] >= max(reached)
        if scores and scores["step"] == run["steps"]:
            assert run["evaluation"]["episodes"] == len(scores["returns"]["test"])
            assert steps[-1] == run["steps"]


@pytest.mark.usefixtures("quick_saves")
@pytest.mark.parametrize("examples", [15, pytest.param(500, marks=pytest.mark.long)])
def test_no_history_loses_a_score_or_sets_the_records_at_odds(examples):
    chosen = settings(max_examples=examples, stateful_step_count=15, derandomize=True)
    run_state_machine_as_test(History, settings=chosen)


@pytest.mark.slow
def test_the_same_holds_with_orbax():
    chosen = settings(max_examples=3, stateful_step_count=12, derandomize=True)
    run_state_machine_as_test(History, settings=chosen)
