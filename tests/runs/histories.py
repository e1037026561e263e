"""Commands on a run whose weights are a counter, and whose scores tell where they came from."""

from jaxrl_apdac.runs.records import seed_path
from jaxrl_apdac.training.status import Status
from tests import tiny
from tests.counting import Counting, counting_run, run_silently


def returns(seed, step, episodes):
    return [10_000 * seed + step + episode / 8 for episode in range(episodes)]


def train(out, steps, *, episodes=2, stop_at=None, crash_at=None, said=None, **options):
    """The trainer's starts. A stop saves, as a signal does, and a crash does not."""
    status = Status(say=(said if said is not None else []).append)

    def at_step(seed, step):
        if step == stop_at:
            status.stop.set()
        return 0 / (step != crash_at)

    def score(seeds, step, weights, tick):
        own = zip(seeds, weights, strict=True)
        return [{"returns": {"test": returns(s, int(w["count"]), episodes)}} for s, w in own]

    trainer = Counting(at_step)
    options = {"steps": steps, "eval_episodes": episodes, "save_every": 30} | options
    run_silently(
        counting_run(out, trainer, {"score": score}, **options), ["count", str(steps)], status
    )
    return trainer.starts


def folder(out, seed=0):
    return seed_path(out / "count/run", seed)


def contents(path):
    """Locks hold nothing."""
    return {file: data for file, data in tiny.contents(path).items() if file.name != ".lock"}
