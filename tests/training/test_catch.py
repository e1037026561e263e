"""The Atari agents, collector and update, on a game that they can learn in a minute."""

import jax
import numpy as np
import pytest

from jaxrl_apdac.base.interface import EnvSpec, TimeStep
from jaxrl_apdac.families.april.atari import ddqn_trainer
from jaxrl_apdac.families.april.atari_settings import ATARI
from jaxrl_apdac.ops.images import shrink, swap_background
from jaxrl_apdac.runs.policy_file import write_policy
from jaxrl_apdac.training.execution import Execution

CELLS, SIDE = 6, 12
FRAME = jax.ShapeDtypeStruct((SIDE, SIDE, 1), np.uint8)
SPEC = EnvSpec({"clean": FRAME, "image": FRAME}, 3)
RATES = {"learning_rate": 1e-3, "attention_learning_rate": 1e-3, "polyak": 0.98, "gamma": 0.9}
METHOD = ATARI.methods["april"].derive("catch", defaults=RATES)


@jax.jit
@jax.vmap
def see(screen, noise):
    views = {"clean": screen, "image": swap_background(screen, noise)}
    return {name: shrink(frame, SIDE)[..., None] for name, frame in views.items()}


class Catch:
    """A ball falls for five steps. Only the last is rewarded: +1 under the paddle, else -1."""

    def __init__(self, streams):
        self.random, self.count = np.random.default_rng(streams), len(streams)

    def reset(self):
        self.height, (self.ball, self.paddle) = 0, self.random.integers(CELLS, size=(2, self.count))
        return self._show(np.zeros(self.count), False)

    def step(self, actions):
        self.height, self.paddle = self.height + 1, np.clip(self.paddle + actions - 1, 0, CELLS - 1)
        if self.height < CELLS - 1:
            return self._show(np.zeros(self.count), False)
        reward = np.where(self.ball == self.paddle, 1, -1)
        self.reset()
        return self._show(reward, True)

    def snapshot(self):
        return {}

    def _show(self, reward, ended):
        board, rows = np.zeros((self.count, CELLS, CELLS), np.uint8), np.arange(self.count)
        board[rows, self.height, self.ball] = board[rows, -1, self.paddle] = 255
        screens = board.repeat(4, 1).repeat(4, 2)
        obs = see(screens, self.random.integers(256, size=screens.shape, dtype=np.uint8))
        ends = np.full(self.count, ended), np.zeros(self.count, bool)
        return TimeStep(obs, reward.astype(np.float32), *ends, {}, obs)


def success(network, weights, agent, view):
    env, act = Catch(np.arange(500)), jax.jit(network.act_as, static_argnums=0)
    now = env.reset()
    while not now.terminated.all():
        now = env.step(np.asarray(act(agent, network.weights(weights), now.obs[view])))
    return (now.reward > 0).mean()


def train(seed, iterations, policy, **flags):
    sizes = {"q_layers": "16x4/2,16x3", "q_hidden": "64", "attention_layers": "4x3"}
    data = {"num_envs": 16, "rollout_steps": 50, "updates": 50, "epsilon": 0.1}
    settings = ATARI.resolve("pong", METHOD, preset="small", **sizes, **data, **flags)
    network, trainer = ddqn_trainer(settings, SPEC, Catch, Execution.choose(), stack=1)
    collector = trainer.start([seed], 0, None, fresh_games=False, tick=lambda share: None)
    for count in iterations:
        for _ in range(count):
            collector.advance(lambda share: None)
        weights = collector.weights(0)
        header = {"study": "atari", "seed": seed, "step": 0, "network": network.description}
        write_policy(policy, weights, header | {"settings": settings.recorded})
        yield [success(network, weights, *own) for own in (("state", "clean"), ("pixel", "image"))]


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_both_agents_learn_to_catch_a_ball_in_front_of_noise_and_fine_tuning_keeps_it(tmp_path):
    untrained, trained = train(1, [0, 40], source := tmp_path / "source")
    print(f"state and pixel agent: untrained {untrained}, trained {trained}")
    assert max(untrained) < 0.3
    assert min(trained) >= 0.9
    tuned = list(train(2, [10] * 8, tmp_path / "tuned", init_from=source))
    print(f"while fine-tuning: {np.round(tuned, 2).tolist()}")
    assert np.min(tuned) >= 0.9
