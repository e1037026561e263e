"""A user's module of Gymnasium environments, whose returns tell what a policy did."""

import gymnasium
import numpy as np
from gymnasium import spaces

IMAGE = spaces.Box(0, 255, (7, 10), np.uint8)


class Dial(gymnasium.Env):
    observation_space, action_space = IMAGE, spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._see(), {}

    def step(self, action):
        self.time += 1
        return self._see(), float(np.sum(action)) * self.time, self.time == 5, False, {}

    def _see(self):
        return self.np_random.integers(256, size=IMAGE.shape, dtype=np.uint8)


class Labelled(Dial):
    observation_space = spaces.Dict(
        state=spaces.Box(-1, 1, (2,)), image=IMAGE, labels=spaces.Box(0, 1, IMAGE.shape, np.uint8)
    )
    action_space = spaces.Box(0, 100, (1,))

    def _see(self):
        image = super()._see()
        return {"state": np.float32(image[0, :2] / 255), "image": image, "labels": image // 128}


gymnasium.register("Mine/Dial-v0", Dial, max_episode_steps=9)
