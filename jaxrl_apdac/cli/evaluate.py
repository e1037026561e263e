"""`evaluate`: score saved policies again, and film them."""

import csv
import io
import itertools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import tyro

from jaxrl_apdac.cli.parsing import parse
from jaxrl_apdac.console.display import mean_with_interval
from jaxrl_apdac.families.registry import open_player
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.launch import cache_compilations
from jaxrl_apdac.playback.saved import Player, Request, Saved, find_saved
from jaxrl_apdac.runs.records import seed_path, write_atomically
from jaxrl_apdac.training.execution import Execution


@dataclass(frozen=True, kw_only=True)
class _Flags(Request):
    """Score saved policies, listing every episode. The run's own scores are left as they are."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A run's folder, one seed's folder, or a policy.safetensors."""
    out: Path | None = None
    """Files go to OUT/seed-NNN. Default: each seed's own evaluation/ folder."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """As in training."""


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "evaluate", argv)
    policies, skipped = find_saved(flags.run)
    player = _player(policies[0], flags)
    folders = [_make_folder(saved, flags.out) for saved in policies]
    cache_compilations()
    for folder, reason in skipped.items():
        print(f"Skipping {folder}, {reason}.")

    summary = []
    for name in player.sets:
        means = []
        for saved, folder in zip(policies, folders, strict=True):
            played = player.score(name, saved, flags.episodes or saved.episodes)
            facts = {"seed": saved.header["seed"], "step": saved.header["step"], "set": name}
            rows = [facts | {"episode": number} | row for number, row in enumerate(played)]
            _write_table(folder, name, _csv(rows))
            returns = [row["return"] for row in played]
            _list(rows)
            print(f"  mean {mean_with_interval(returns)} over {len(rows)} episodes\n", flush=True)
            means.append(float(np.mean(returns)))
            for file, content in player.film(name, saved) if flags.video else ():
                write_atomically(folder / file, content)
        if len(means) > 1:
            summary.append(f"  {name:<6} {mean_with_interval(means)}")
    if summary:
        steps = " and ".join(f"{step:,}" for step in sorted({p.header["step"] for p in policies}))
        print(f"Mean return at step {steps}, with a 95% interval over {len(policies)} seeds:")
        print("\n".join(summary))
    print(f"Files: {folders[0]}" + (", and likewise for the other seeds" if summary else ""))
    return 0


def _player(saved: Saved, flags: _Flags) -> Player:
    header = saved.header
    if module := str(header["settings"].get("gymnasium_id", "")).rpartition(":")[0]:
        print(
            f"note: importing the module {module!r}, which {saved.file} names. That runs its code.",
            file=sys.stderr,
            flush=True,
        )
    return open_player(saved, flags, Execution.choose(flags.precision))


def _write_table(folder: Path, name: str, table: bytes) -> None:
    """An earlier list of episodes is kept, unless the new one begins with all of them."""
    if (path := folder / f"{name}.csv").exists() and not table.startswith(old := path.read_bytes()):
        names = (folder / f"{name}-earlier-{number}.csv" for number in itertools.count(1))
        kept = next(own for own in names if not own.exists() or own.read_bytes() == old)
        path.replace(kept)
        print(f"The earlier {path.name} has other episodes, and is kept as {kept}")
    write_atomically(path, table)


def _make_folder(saved: Saved, out: Path | None) -> Path:
    folder = seed_path(out, saved.header["seed"]) if out else saved.file.parent / "evaluation"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Change --out.") from None
    return folder


def _list(rows: Sequence[Mapping[str, object]]) -> None:
    print(f"Seed {rows[0]['seed']} at step {rows[0]['step']:,}, on {rows[0]['set']}:")
    columns = [name for name in ("episode", "level", "length") if name in rows[0]]
    print("".join(f"{name:>12}" for name in [*columns, "return"]))
    for row in rows:
        print("".join(f"{row[name]:>12}" for name in columns) + f"{row['return']:>12.2f}")


def _csv(rows: Sequence[Mapping[str, object]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
