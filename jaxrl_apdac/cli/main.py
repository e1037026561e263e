"""The entry point, which runs a command and turns a failure into a message and an exit status."""

import sys
from collections.abc import Sequence
from importlib import import_module

from jaxrl_apdac.base.checks import flag
from jaxrl_apdac.base.interface import InputError, SettingError
from jaxrl_apdac.launch.display import forgiving_output
from jaxrl_apdac.training.machine import explaining_out_of_memory

COMMANDS = {
    "quickstart": "a first run that a CPU finishes in minutes, with a film of its policy",
    "apdac": "train the PPO family on Procgen or a Gymnasium environment",
    "april": "train APRiL on NavWorld, JacoReach, Walker2D or Atari",
    "evaluate": "score saved policies, and record videos",
    "report": "write the figures and tables for a folder of runs",
    "sweep": "run or finish a grid of runs, here or on Slurm",
    "benchmark": "measure speed and memory",
}


@forgiving_output()
def main(argv: Sequence[str] | None = None) -> int:
    command, *flags = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        print("usage: jaxrl-apdac COMMAND [--help]\n")
        print("\n".join(f"  {name:<10} {job}" for name, job in COMMANDS.items()))
        return 0
    try:
        if command not in COMMANDS:
            raise InputError(f"unknown command {command!r}; choose from {', '.join(COMMANDS)}")
        # A user's own `experiments` must not hide ours, so the benchmark stays out of their folder.
        if command != "benchmark" and "" not in sys.path:
            sys.path.append("")  # so that --env MODULE:ID finds a module here, as under python -m
        with explaining_out_of_memory("Ask for less at a time, or end other programs that use it."):
            if command in ("apdac", "april"):
                return int(import_module("jaxrl_apdac.cli.train").run(command, flags))
            ours = f"jaxrl_apdac.cli.{command}"
            module = "experiments.benchmark.command" if command == "benchmark" else ours
            return int(import_module(module).run(flags))
    except SettingError as error:
        print(f"error: {flag(error.name)} {error.complaint}", file=sys.stderr)
        return 2
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"error: there is not enough memory. {error}".rstrip(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
