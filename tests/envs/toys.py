"""Small Gymnasium environments. Importing this registers `Dots-v1`, as a user's module would."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Dots(gymnasium.Env):
    """Random frames in one reused buffer. The reward is the action; the highest ends the game."""

    def __init__(self, shape=(5, 7, 3), start=0, seeded=True):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        self.action_space = spaces.Discrete(4, start=start)
        self.frame, self.seeded, self.closed = np.zeros(shape, np.uint8), seeded, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else None)
        return self.draw(0), {}

    def step(self, action):
        assert action in self.action_space
        return self.draw(action), action, action == self.action_space.start + 3, False, {}

    def draw(self, action):
        self.frame[:] = self.np_random.integers(20, 200, self.frame.shape) + action
        return self.frame

    def close(self):
        self.closed = True


class Marker(gymnasium.Env):
    """The state is the last action and the time. One of two objects marks the time in row 0."""

    def __init__(self, spoil=lambda obs: obs, **parts):
        self.action_space = parts.pop(
            "action", spaces.Box(np.float32([0, -4]), np.float32([10, 2]))
        )
        usual = {
            "state": spaces.Box(-np.inf, np.inf, (3,), np.float64),
            "image": spaces.Box(0, 255, (6, 9), np.uint8),
            "labels": spaces.Box(0, 2, (6, 9), np.int64),
        }
        self.observation_space = spaces.Dict({k: v for k, v in (usual | parts).items() if v})
        self.spoil, self.labels = spoil, np.zeros((6, 9), np.int64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe([0.0, 0.0]), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        obs = self.observe(action)
        return self.spoil(obs) if self.time > 1 else obs, 1.0, False, False, {}

    def observe(self, action):
        self.labels[:] = 0
        self.labels[0, self.time], self.labels[-1] = 1, 2
        image = self.np_random.integers(256, size=(6, 9), dtype=np.uint8)
        return {
            "state": np.array([*action, self.time], float),
            "image": image,
            "labels": self.labels,
        }


if "Dots-v1" not in gymnasium.registry:
    gymnasium.register("Dots-v1", Dots, max_episode_steps=5)
