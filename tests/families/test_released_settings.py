"""Stored runs resume by their settings, so no default or preset may ever change its values.

`released_settings.jsonl` has every environment, method and preset of commit 285c091, with the
environments that share all values in one row. The control tasks' `lean` and dm_control's tasks were
recorded from commit 0273cd1, and Atari's `lean` from commit 458f401.
"""

import json
from pathlib import Path

from jaxrl_apdac.envs.atari import games
from jaxrl_apdac.families.registry import resolve


def test_every_environment_method_and_preset_resolves_as_it_was_released():
    compared = 0
    for line in Path(__file__).with_name("released_settings.jsonl").read_text().splitlines():
        row = json.loads(line)
        values = row["settings"]
        for env in games() if row["envs"] == "atari" else row["envs"]:
            flags = {name: values[name] for name in ("preset", "background") if name in values}
            now = resolve(row["command"], env, values["algo"], flags)
            assert (values | {"env": env}).items() <= now.recorded.items()
            assert {name: x["paper"] for name, x in now.departures.items()} == row["departures"]
            assert (now.default_name, now.budget) == (row["name"], row["steps"])
            for option in ("eval_episodes", "curve_episodes", "save_every"):
                assert getattr(now.options, option) == row[option]
            compared += 1
    assert compared >= 2800
