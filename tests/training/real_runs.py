"""Tiny runs of both trainers, and the child processes that repeat them under other conditions.

python -m tests.training.real_runs FUNCTION OUT [ARGUMENTS...]
"""

import contextlib
import io
import json
import shutil
import sys
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
from flax import linen as nn

from jaxrl_apdac.cli.main import main
from jaxrl_apdac.envs.episodes import EpisodicEnv
from jaxrl_apdac.runs.checkpoints import Checkpoints
from jaxrl_apdac.training.seeds import Batching
from tests import april_tiny, tiny
from tests.counting import Counting, counting_run, curve, run_silently

PROCGEN = ["apdac", *tiny.FLAGS, "--env=bossfight"]  # its episodes are short
CONTROL = ["april", *april_tiny.tiny_flags("state")]
# Flags, and the steps of one leg. A whole run is two legs, with a save and a point after each.
TRAINERS = {
    "bossfight/apdac": ([*PROCGEN, "--eval-episodes=1", "--curve-episodes=1"], 64),
    "navworld/state-small": ([*CONTROL, "--eval-episodes=4", "--curve-episodes=4"], 48),
}


class Stage(nn.Module):
    """In place of IMPALA's, which take minutes to compile for every device."""

    channels: int
    blocks: int
    attention: bool
    kernels: object

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.channels)(x[:, ::2, ::2])


@mock.patch("jaxrl_apdac.networks.impala.ImpalaStage", Stage)
def train(out, run, legs, seeds=6):
    """The exit status, and all that was printed."""
    flags, leg = TRAINERS[run]
    flags = [
        *flags,
        f"--save-every={leg}",
        f"--eval-every={leg}",
        f"--steps={legs * leg}",
        f"--seeds={seeds}",
    ]
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(text):
        return main([*flags, f"--out={out}"]), text.getvalue()


def on_devices(out, count):
    """Finish both runs, and note where things ran."""
    jax.config.update("jax_num_cpu_devices", int(count))
    jax.config.update("jax_transfer_guard_device_to_device", "disallow")
    first = jnp.ones(1)
    with pytest.raises(Exception, match="Disallowed"), jax.default_device(jax.devices()[1]):
        jax.jit(jnp.sin)(first)

    places = defaultdict(set)

    def watched(name, function):
        def call(*arguments):
            result = function(*arguments)
            arrays = [x for x in jax.tree.leaves(result) if isinstance(x, jax.Array)]
            places[name] |= {array.device.id for array in arrays}
            return result

        return call

    jit = Batching.jit
    Batching.jit = lambda self, fn, **options: watched(
        getattr(fn, "func", fn).__qualname__, jit(self, fn, **options)
    )
    EpisodicEnv._observe = watched("rendering", EpisodicEnv._observe)
    for run in TRAINERS:
        status, text = train(out, run, legs=2)
        assert status == 0, text
        assert f"CPU, {count} devices" in text
    Path(out, "places.json").write_text(json.dumps({k: sorted(v) for k, v in places.items()}))


def as_host(out, number, port):
    """One of two processes of `jax.distributed`, which would end 2 s after the other did."""
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.distributed.initialize(
        coordinator_address=f"127.0.0.1:{port}",
        coordinator_bind_address=f"127.0.0.1:{port}",
        num_processes=2,
        process_id=int(number),
        cluster_detection_method="deactivate",
        shutdown_timeout_seconds=2,
    )

    places = defaultdict(set)

    def note(seeds):
        for seed in seeds:
            places[seed].add(jax.local_devices().index(jax.device_put(0).device))

    def after_the_other_host(seed, step):
        note([seed])
        while number == "1" and not Path(out, "count/run/seed-002/scores.json").exists():
            time.sleep(0.05)
        return 0.0

    trainer, noting = Counting(after_the_other_host), {"curve": lambda *a: note(a[0]) or curve(*a)}
    for steps in (10, 20):
        run_silently(counting_run(Path(out), trainer, noting, seeds=3, steps=steps))
    slow = Counting(lambda seed, step: time.sleep(2) or 0.0)
    run_silently(counting_run(Path(out), slow, name="alone", first_seed=1))
    Path(out, f"host-{number}.json").write_text(json.dumps({k: [*v] for k, v in places.items()}))


def on_a_small_disk(out, disk):
    """Fill `disk` just before a checkpoint and just after one, each time trying to go on."""
    filler, save, told = Path(disk, "filler"), Checkpoints.save, defaultdict(list)

    def fill():
        with contextlib.suppress(OSError), filler.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))

    def before(self, step, arrays):
        fill()
        save(self, step, arrays)

    def after(self, step, arrays):
        save(self, step, arrays)
        fill()

    for run in TRAINERS:
        assert train(disk, run, legs=1, seeds=1)[0] == 0
        for Checkpoints.save in (before, after):
            told[run] += [train(disk, run, legs=2, seeds=1), train(disk, run, legs=3, seeds=1)]
            filler.unlink()
        Checkpoints.save = save
        told[run] += [train(disk, run, legs=2, seeds=1)]
    shutil.copytree(disk, out)
    Path(out, "told.json").write_text(json.dumps(told))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
