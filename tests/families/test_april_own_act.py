"""A user's method is scored and filmed through its own `act`, on control tasks and on Atari."""

import jax.numpy as jnp
import pytest

import jaxrl_apdac as rl
from jaxrl_apdac.envs.atari import Atari
from jaxrl_apdac.envs.episodes import EpisodicEnv
from jaxrl_apdac.families.methods import ATARI_METHODS, CONTROL_METHODS
from tests import april_tiny, atari_tiny


def always_one(method):
    """In evaluation every action is 1, which it reads from the state beside the policy."""

    def make_agent(*arguments, **named):
        agent = method.agent(*arguments, **named)

        def act(state, obs, key, *, explore):
            action, extras = agent.act(state, obs, key, explore=explore)
            one = jnp.full_like(action, state.warmup_left > 0)
            return action if explore else one, extras

        return agent._replace(act=act)

    return method.derive("mine", agent=make_agent)


@pytest.mark.filterwarnings("ignore:.*warm-up")
@pytest.mark.parametrize(
    ("method", "flags", "env"),
    [
        (CONTROL_METHODS["state"], april_tiny.tiny("state").recorded, EpisodicEnv),
        (ATARI_METHODS["april"], atari_tiny.values(warmup_steps=99), Atari),
    ],
    ids=["control", "atari"],
)
def test_every_scored_or_filmed_action_is_the_methods_own(
    method, flags, env, tmp_path, monkeypatch
):
    step, played = env.step, set()

    def noting_step(self, actions, active=None):
        if active is not None:  # as only evaluation gives it
            played.update(actions[active].ravel().tolist())
        return step(self, actions, active)

    monkeypatch.setattr(env, "step", noting_step)
    mine, brief = always_one(method), {"steps": 1, "eval_episodes": 2, "curve_episodes": 1}
    # Atari's curves also show the state agent, which has no `act` of its own.
    monkeypatch.setattr("jaxrl_apdac.families.april.atari.AtariSets.curve", no_points)
    run = rl.train(**flags | brief | {"algo": mine}, out=tmp_path, quiet=True)
    assert played == {1}
    played.clear()
    rl.evaluate(run, algo=mine, episodes=2, sets=["train"], video=True, videos=1)
    assert played == {1}


def no_points(self, seeds, *_):
    return [{} for _ in seeds]
