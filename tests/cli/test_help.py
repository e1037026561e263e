"""What `--help` shows."""

import re
import subprocess
import sys

import pytest

from jaxrl_apdac.base.checks import flag
from jaxrl_apdac.cli.main import COMMANDS
from jaxrl_apdac.families.registry import flags_of
from tests import my_methods


def entries(text):
    """Each flag's words, on one line."""
    found = re.findall(r"^  (--\S+)(.*(?:\n   .*)*)", text, re.MULTILINE)
    return {name.replace("[no-]", ""): " ".join(words.split()) for name, words in found}


@pytest.mark.parametrize("name", COMMANDS)
def test_no_command_shows_a_placeholder_for_a_default(command, name):
    outcome = command(name, "--help")
    assert outcome.status == 0
    assert "None" not in outcome.out


@pytest.mark.parametrize("name", ["apdac", "april"])
def test_every_flag_is_listed_and_explained(command, name):
    shown = entries(command(name, "--help").out)
    assert shown.keys() == set(map(flag, flags_of(name)))
    assert [name for name, text in shown.items() if len(text.split("Default")[0].split()) < 3] == []


def test_the_defaults_are_those_of_the_chosen_game_and_method(command):
    assert "Default: 1 (3 for ppo)." in entries(command("apdac", "-h").out)["--epochs"]
    shown = entries(command("apdac", "--env=bigfish", "--algo=idaac", "-h").out)
    assert shown["--value-every"].endswith("Default: 32 (1 for preset fast).")
    assert "--value-every" not in entries(command("apdac", "--algo=ppo", "-h").out)


def test_ataris_flags_stand_apart_from_the_control_tasks(command):
    control, atari = command("april", "-h").out.split("Only for Atari", 1)
    assert "--critic-hidden" in entries(control).keys() - entries(atari).keys()
    assert "--q-layers" in entries(atari).keys() - entries(control).keys()
    assert "--q-layers" not in command("april", "--env=jaco", "-h").out


def test_a_users_fields_are_explained_by_their_docstrings(command):
    shown = entries(command("apdac", f"--algo={my_methods.__file__}:small", "-h").out)
    assert shown["--hidden"] == "N Units of the only hidden layer. Default: 4."


def test_help_imports_nothing_that_only_training_needs():
    program = """
import sys
from jaxrl_apdac.cli.main import main
main(["apdac", "--help"]), main(["april", "--help"])
assert not (loaded := {"orbax", "matplotlib", "mujoco", "scipy.stats"} & set(sys.modules)), loaded
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)
