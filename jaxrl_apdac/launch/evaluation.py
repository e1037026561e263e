"""Scoring and filming saved policies, from the command or from a program."""

import csv
import io
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.families.registry import open_player
from jaxrl_apdac.launch.display import mean_with_interval
from jaxrl_apdac.policies import pretrained
from jaxrl_apdac.policies.saved import PolicyFile, Request, find_saved
from jaxrl_apdac.runs.records import seed_path, write_atomically
from jaxrl_apdac.training.execution import Execution

type Say = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(Request):
    out: Path | None = None
    """Write the files to OUT/seed-NNN. By default they go to each seed's evaluation/ folder."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The convolutions' precision, as in training."""
    import_code: bool = False
    """Import the files and modules that the run names. That runs their code."""


class Evaluated(NamedTuple):
    returns: dict[str, dict[int, list[float]]]
    """Every episode's return, by the name of the set and then by the number of the seed."""
    files: list[Path]
    """The tables, films and plots that were written."""


def evaluate_run(run: Path, options: EvaluationOptions, say: Say, **code: Any) -> Evaluated:
    """`code` holds the user's `env`, `algo` and `network`, as in `open_player`."""
    policies, skipped = find_saved(pretrained.locate(run))
    shipped = pretrained.name_in(run)
    execution = Execution.choose(options.precision)
    player = open_player(policies[0], options, execution, import_code=options.import_code, **code)
    folders = [_make_folder(saved, options.out, shipped) for saved in policies]
    if shipped:
        say(pretrained.provenance(shipped))
    for folder, reason in skipped.items():
        say(f"Skipping {folder}, {reason}.")

    result = Evaluated({name: {} for name in player.sets}, [])
    jobs = list(itertools.product(player.sets, zip(policies, folders, strict=True)))
    # The films come first, because scoring a good policy's long episodes can take minutes.
    films = [
        _write_films(folder, player.film(name, saved), say) if options.video else []
        for name, (saved, folder) in jobs
    ]
    for (name, (saved, folder)), filmed in zip(jobs, films, strict=True):
        played = player.score(name, saved, options.episodes or saved.episodes)
        facts = {"seed": saved.header["seed"], "step": saved.header["step"], "set": name}
        rows = [facts | {"episode": number} | row for number, row in enumerate(played)]
        result.files.append(_write_table(folder, name, _csv(rows), say))
        returns = result.returns[name][saved.header["seed"]] = [row["return"] for row in played]
        _list(rows, say)
        say(f"  mean {mean_with_interval(returns)} over {len(rows)} episodes\n")
        result.files.extend(filmed)  # Callers get each table before the films of its set.
    if len(policies) > 1:
        steps = " and ".join(f"{step:,}" for step in sorted({p.header["step"] for p in policies}))
        say(f"Mean return at step {steps}, with a 95% interval over {len(policies)} seeds:")
        for name, by_seed in result.returns.items():
            say(f"  {name:<6} {mean_with_interval(list(map(fmean, by_seed.values())))}")
    say(f"Files: {folders[0]}" + (", and likewise for the other seeds" if folders[1:] else ""))
    return result


def _write_films(folder: Path, films: Iterable[tuple[str, bytes]], say: Say) -> list[Path]:
    paths = []
    for name, content in films:
        write_atomically(path := folder / name, content)
        say(f"Wrote {path}")
        paths.append(path)
    return paths


def _write_table(folder: Path, name: str, table: bytes, say: Say) -> Path:
    """An earlier list of episodes is kept, unless the new one begins with all of them."""
    if (path := folder / f"{name}.csv").exists() and not table.startswith(old := path.read_bytes()):
        names = (folder / f"{name}-earlier-{number}.csv" for number in itertools.count(1))
        kept = next(file for file in names if not file.exists() or file.read_bytes() == old)
        path.replace(kept)
        say(f"The earlier {path.name} has other episodes, and is kept as {kept}")
    write_atomically(path, table)
    return path


def _make_folder(saved: PolicyFile, out: Path | None, shipped: str | None) -> Path:
    """Nothing is written beside a pretrained policy, which lies within the installed package."""
    home = Path("runs", "pretrained", shipped) if shipped else saved.file.parent
    folder = seed_path(out, saved.header["seed"]) if out else home / "evaluation"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Change --out.") from None
    return folder


def _list(rows: Sequence[Mapping[str, object]], say: Say) -> None:
    say(f"Seed {rows[0]['seed']} at step {rows[0]['step']:,}, on {rows[0]['set']}:")
    columns = [name for name in ("episode", "level", "length") if name in rows[0]]
    say("".join(f"{name:>12}" for name in [*columns, "return"]))
    for row in rows:
        say("".join(f"{row[name]:>12}" for name in columns) + f"{row['return']:>12.2f}")


def _csv(rows: Sequence[Mapping[str, object]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
