"""A default or a preset may change only with an upgrade step in the changelog.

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
            if is_annealed := row["envs"] == "atari" and values["preset"] == "lean":
                flags |= {"optimizer": "adam", "anneal_steps": 2 * 10**9}
                flags |= {"sprite_coef": 0.0} if "sparsity_coef" in values else {}
            now = resolve(row["command"], env, values["algo"], flags)
            assert (values | {"env": env}).items() <= now.recorded.items()
            departures = row["departures"] | ({"anneal_steps": None} if is_annealed else {})
            assert {name: x["paper"] for name, x in now.departures.items()} == departures
            assert (now.default_name, now.budget) == (row["name"], row["steps"])
            for option in ("eval_episodes", "curve_episodes", "save_every"):
                assert getattr(now.options, option) == row[option]
            compared += 1
    assert compared >= 2800
