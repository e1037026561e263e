"""The entry point, which runs a command and turns a failure into a message and an exit status."""

import importlib
import sys
from collections.abc import Sequence

from jaxrl_apdac.checks import flag
from jaxrl_apdac.config import SettingError
from jaxrl_apdac.console.streams import forgiving_output
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.training.out_of_memory import explaining_out_of_memory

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
        if "" not in sys.path:
            sys.path.append("")  # so that --env MODULE:ID finds a module here, as under python -m
        from jaxrl_apdac.cli import train

        with explaining_out_of_memory("Ask for less at a time, or end other programs that use it."):
            if command in train.COMMANDS:
                return train.run(command, flags)
            status: int = importlib.import_module(f"jaxrl_apdac.cli.{command}").run(flags)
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
    return status
