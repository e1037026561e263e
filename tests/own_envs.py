"""A user's module of Gymnasium environments, whose returns tell what a policy did."""

import threading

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


class Recall(gymnasium.Env):
    """The first frame shows which of two actions will be rewarded three blank frames later."""

    observation_space, action_space = spaces.Box(0, 255, (8, 8, 1), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, self.np_random.integers(2)
        frame = np.zeros((8, 8, 1), np.uint8)
        frame[:, : 2 + 6 * self.cue] = 255
        return frame, {}

    def step(self, action):
        self.time += 1
        is_over = self.time == 4
        return (
            np.zeros((8, 8, 1), np.uint8),
            float(is_over and action == self.cue),
            is_over,
            False,
            {},
        )


class Lonely(Dial):
    """It works only on the main thread, and as the only open one in its process."""

    is_open = False

    def __init__(self):
        if Lonely.is_open or threading.current_thread() is not threading.main_thread():
            raise RuntimeError("only one, and only on the main thread")
        Lonely.is_open = True

    def close(self):
        Lonely.is_open = False


gymnasium.register("Mine/Dial-v0", Dial, max_episode_steps=9)
