"""Weights & Biases as a view of `metrics.jsonl`, with one W&B run per seed.

W&B cannot take a row back, so rows are sent only once a checkpoint covers them.
"""

import secrets
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.runs import records

_OFFLINE = ("offline", "dryrun")


def check_wandb() -> None:
    try:
        import wandb
    except ImportError:
        raise InputError("--wandb needs the wandb extra: pip install wandb") from None
    try:
        local = wandb.setup().settings.mode in (*_OFFLINE, "disabled")
        ready = local or wandb.login(prompt=False, verify=False)
    except Exception as error:
        raise InputError(f"--wandb cannot start W&B: {error}") from None
    if not ready:
        raise InputError(
            "--wandb needs a login: run `wandb login`, or set WANDB_API_KEY or WANDB_MODE=offline"
        )


class WandbView:
    """Sends metrics on its own thread, so training neither waits for W&B nor fails with it."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._failed = say, False
        self._thread = ThreadPoolExecutor(1, "wandb")
        self._runs: dict[Path, Any] = {}
        self._next_step: dict[Path, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        with ThreadPoolExecutor(16, "wandb") as threads:  # each may wait for the network
            for run in self._runs.values():
                threads.submit(self._attempt, run.finish)

    def update(self, seed: Path, step: int) -> None:
        """Send a seed's unsent rows up to `step`, which is that of its newest checkpoint."""
        self._thread.submit(self._attempt, partial(self._send, seed, step))

    def _attempt(self, task: Callable[[], object]) -> None:
        try:
            task()
        except Exception as error:
            if not self._failed:
                self._failed = True
                self._say(
                    f"W&B failed: {error}\nThe run is unharmed; the same command sends the rest."
                )

    def _send(self, seed: Path, step: int) -> None:
        if self._failed:
            return
        if seed not in self._runs:
            self._runs[seed] = _open(seed)
            self._next_step[seed] = self._runs[seed].step  # the server knows best what it has
        run = self._runs[seed]
        for row in records.read_metrics(seed)[0] if step else ():
            if self._next_step[seed] <= (row_step := int(row.pop("step"))) <= step:
                run.log(row, step=row_step, commit=True)
                self._next_step[seed] = row_step + 1
        if (scores := records.read_scores(seed)) and scores["step"] == step:
            returns = scores["returns"]
            means = {f"final/{name}/return": fmean(returns[name]) for name in returns}
            run.summary.update(means | {"final/step": step})


def _open(seed: Path) -> Any:
    import wandb

    # The id is random, because a later and different run may have the same name.
    if not (id_file := seed / "wandb" / "id").exists():
        id_file.parent.mkdir(exist_ok=True)
        records.write_atomically(id_file, secrets.token_hex(8).encode())
    identity, offline = id_file.read_text().strip(), wandb.setup().settings.mode in _OFFLINE
    if offline:  # there is no server to ask, so the whole history is written anew
        for earlier in id_file.parent.glob(f"offline-run-*-{identity}"):
            shutil.rmtree(earlier)
    record, group = records.read_run(seed), "/".join(seed.absolute().parts[-3:-1])
    return wandb.init(
        id=identity,
        resume=None if offline else "allow",
        group=group,
        name=f"{group}/{seed.name}",
        config=record["settings"] | {"study": record["study"], "seed": record["seed"]},
        dir=seed.absolute(),
        reinit="create_new",
        settings=wandb.Settings(
            silent=True,
            console="off",
            finish_timeout=60,
            finish_timeout_raises=True,  # so that we can say how to send the rest
            # Every seed's run would watch the same machine.
            x_disable_stats=True,
            x_disable_machine_info=True,
        ),
    )
