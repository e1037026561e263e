"""Atari games with the usual rules, in front of their own background or another."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.base.config import Config, Fraction, Range
from jaxrl_apdac.base.interface import EnvSpec, TimeStep
from jaxrl_apdac.envs.control.clutter import clutter
from jaxrl_apdac.envs.pool import Pool, PoolStep, checked_choices
from jaxrl_apdac.envs.videos.bank import Clips
from jaxrl_apdac.ops import images

SCREEN, SIDE, STACK = (210, 160), 84, 4
_STEPS_OF_A_SCENE = 50  # for so long, a game shows either its clip or one piece of clutter

type Stacks = dict[str, Array]
"""Frames by view (`image`, `clean`, `foreground`), as (environment, 84, 84, 4), oldest first."""
HEIGHTS = {
    "adventure": 250,
    "air_raid": 250,
    "carnival": 214,
    "journey_escape": 230,
    "keystone_kapers": 250,
    "king_kong": 250,
    "klax": 250,
    "laser_gates": 250,
    "mr_do": 250,
    "pacman": 250,
    "pooyan": 220,
    "sir_lancelot": 250,
    "space_war": 250,
}


@cache
def games() -> dict[str, str]:
    """Return EnvPool's id for each game, keyed by names such as space_invaders."""
    from envpool.registration import registry  # this import takes seconds

    specs = registry.specs.items()
    return {options["task"]: id_ for id_, (path, _, options) in specs if path == "envpool.atari"}


@cache
def _num_actions(game: str) -> int:
    """Count the game's minimal set of actions. It is cached because EnvPool boots the console."""
    import envpool

    return int(envpool.make_spec(games()[game]).action_space.n)


def bare_name(given: str) -> str:
    """Strip the prefix and suffixes from an id such as ALE/Pong-v5 or PongNoFrameskip-v4."""
    return re.sub(r"(?i)^ale/|(noframeskip|deterministic)?-v\d+$", "", given.strip())


@dataclass(frozen=True, kw_only=True)
class GameConfig(Config):
    """The game"""

    time_limit: Annotated[int, Range(1, 2**29)] = 27_000
    """How many agent steps a game may last before it is cut off."""
    noop_max: Annotated[int, Range(1, 2**29)] = 30  # EnvPool crashes on 0
    """A game opens with up to this many idle frames."""
    sticky_actions: Fraction = 0.0
    """The chance that the console repeats the previous action."""
    episodic_life: bool = False
    """Learn as if a lost life ended the game. Scores still cover whole games."""


class TallPool:
    """Does what a `Pool` of Atari games does, but also steps the games that are not active."""

    def __init__(
        self, game: str, streams: NDArray[np.int32], threads: int, time_limit: int, **options: Any
    ) -> None:
        from ale_py.vector_env import AtariVectorEnv  # Importing it registers ids with Gymnasium.

        self._games: Any = AtariVectorEnv(
            game,
            len(streams),
            num_threads=min(threads, len(streams)),
            img_height=HEIGHTS[game],
            reward_clipping=False,
            max_num_frames_per_episode=2**31 - 1,  # it would count the idle frames too
            **options,
        )
        self._streams, self._time_limit = streams, time_limit
        self.ids = np.arange(len(streams), dtype=np.int32)
        self._steps = np.zeros(len(streams), int)

    def reset(self, ids: NDArray[np.int32]) -> PoolStep:
        """Begin the first games. `ids` must name them all."""
        screens, info = self._games.reset(seed=self._streams[ids])
        reward, none_ended = np.zeros(len(ids), np.float32), np.zeros(len(ids), bool)
        return PoolStep(screens, reward, none_ended, none_ended, {"lives": info["lives"]})

    def step_all(self, actions: Any, active: NDArray[np.bool_] | None) -> PoolStep:
        actions = checked_choices(actions, len(self.ids), int(self._games.single_action_space.n))
        screens, reward, over, _, info = self._games.step(actions)
        last_screens, self._steps = screens, self._steps + 1
        truncated = (self._steps >= self._time_limit) & ~over
        if (ended := over | truncated).any():
            screens, info = self._games.reset(options={"reset_mask": ended})
            self._steps[ended] = 0
        lives = {"lives": info["lives"]}
        return PoolStep(screens, reward.astype(np.float32), over, truncated, lives, last_screens)


@dataclass(frozen=True, kw_only=True)
class Rules(GameConfig):
    """One game, and how it is played."""

    game: str

    def spec(self, views: tuple[str, ...] = ("image",)) -> EnvSpec:
        stack = jax.ShapeDtypeStruct((SIDE, SIDE, STACK), np.uint8)
        return EnvSpec(dict.fromkeys(views, stack), _num_actions(self.game))

    def pool(self, streams: NDArray[np.int32], threads: int) -> Pool | TallPool:
        """The games give whole grey screens, each the maximum of the last two of four frames."""
        options: dict[str, Any] = {
            "img_width": SCREEN[1],
            "stack_num": 1,
            "noop_max": self.noop_max,
            "repeat_action_probability": self.sticky_actions,
        }
        if self.game in HEIGHTS:
            return TallPool(self.game, streams, threads, self.time_limit, **options)
        return Pool(
            games()[self.game],
            ("lives",),
            len(streams),
            threads,
            keep_final=True,
            env_seed=streams.tolist(),
            img_height=SCREEN[0],
            max_episode_steps=self.time_limit,
            **options,
        )


class Atari:
    """A `VectorEnv` whose observations are `Stacks`. A game's state cannot be saved."""

    def __init__(
        self,
        rules: Rules,
        background: Literal["none", "noise", "added-noise"] | Clips,
        streams: NDArray[np.int32],
        views: tuple[str, ...] = ("image",),
        threads: int = 1,
        clutter: float = 0.0,
    ) -> None:
        """`clutter` is the share of the time in which generated shapes replace the clips."""
        self._rules, self._pool, self._streams = rules, rules.pool(streams, threads), streams
        self._playheads = Playheads(background, streams) if isinstance(background, Clips) else None
        kind = "natural" if self._playheads else background
        self._push = partial(_push, kind=kind, clutter_share=clutter)
        blank = jnp.zeros((len(streams), SIDE, SIDE, STACK), jnp.uint8)
        self._stacks = dict.fromkeys(views, blank)
        self._lives = self._game_steps = np.zeros(len(streams), np.int32)
        self._time = 0

    def reset(self) -> TimeStep:
        first = self._pool.reset(self._pool.ids)
        self._lives, all_rows = first.info["lives"], ~first.terminated
        self._stacks = self._next_stacks(first.obs, restart=all_rows, new_game=all_rows)
        return TimeStep(
            self._stacks, first.reward, ~all_rows, ~all_rows, self._info(), self._stacks
        )

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | None = None) -> TimeStep:
        screens, reward, terminated, truncated, info, last = self._pool.step_all(actions, active)
        game_over = terminated | truncated
        if self._rules.episodic_life:
            terminated = terminated | ((info["lives"] < self._lives) & ~game_over)
        self._lives, self._game_steps = info["lives"], np.where(game_over, 0, self._game_steps + 1)
        no_rows = np.zeros_like(game_over)
        final = self._next_stacks(last, restart=no_rows, new_game=None) if truncated.any() else None
        self._stacks = obs = self._next_stacks(screens, terminated | truncated, new_game=game_over)
        return TimeStep(obs, reward, terminated, truncated, self._info(), final or obs, game_over)

    def snapshot(self) -> dict[str, NDArray[Any]]:
        return {}

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        return self.reset()

    def _info(self) -> dict[str, NDArray[np.int32]]:
        return {"time": self._game_steps}

    def _next_stacks(
        self, screens: Any, restart: NDArray[np.bool_], new_game: NDArray[np.bool_] | None
    ) -> Stacks:
        """Return the stacks with `screens` added. Where `restart`, they fill the whole stack.

        If `new_game` is None, this is only a preview, and the backgrounds do not advance.
        """
        video = self._playheads and self._playheads.frames(new_game)
        stacks: Stacks = self._push(
            self._stacks, screens, video, restart, self._streams, np.uint32(self._time)
        )
        self._time += new_game is not None
        return stacks


@partial(jax.jit, static_argnames=("kind", "clutter_share"))
def _push(
    stacks: Stacks,
    screens: Array,
    video: Array | None,
    restart: Array,
    streams: Array,
    time: Array,
    *,
    kind: str,
    clutter_share: float,
) -> Stacks:
    def push_for_one_env(
        stacks: Stacks, screen: Array, backdrop: Array | None, restart: Array, stream: Array
    ) -> Stacks:
        if kind in ("noise", "added-noise"):
            backdrop = images.noise(_key(stream, time), (len(screen), SCREEN[1]))
            if kind == "added-noise":
                backdrop = images.add_noise(screen, backdrop)
        elif backdrop is not None:
            if clutter_share:
                backdrop = _cluttered(backdrop, clutter_share, stream, time)
            backdrop = jax.image.resize(backdrop, screen.shape, "nearest")
        views = {
            "image": screen if backdrop is None else images.swap_background(screen, backdrop),
            "clean": screen,
            "foreground": 255 * images.foreground(screen),
        }

        def push(name: str) -> Array:
            frame = images.shrink(views[name], SIDE)[..., None]
            return jnp.where(restart, frame, jnp.concatenate([stacks[name][..., 1:], frame], -1))

        return {name: push(name) for name in stacks}

    return jax.vmap(push_for_one_env)(stacks, screens[:, 0], video, restart, streams)


def _key(stream: Array, time: Array) -> Array:
    words = jnp.stack([stream.astype(jnp.uint32), time])
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _cluttered(video: Array, share: float, stream: Array, time: Array) -> Array:
    """Clutter is drawn at half the screen's size, which is still finer than the agent's frames."""
    scene, step = divmod(time + stream.astype(jnp.uint32), _STEPS_OF_A_SCENE)
    chance_key, clutter_key = jax.random.split(_key(stream, scene))
    shapes = clutter(clutter_key, step, SCREEN[0] // 2)[:, : SCREEN[1] // 2, 0]
    return jnp.where(
        jax.random.bernoulli(chance_key, share), shapes.repeat(2, 0).repeat(2, 1), video
    )


class Playheads:
    """Starts each game at a random point of a random clip, and picks another when that ends."""

    def __init__(self, clips: Clips, streams: NDArray[np.int32]) -> None:
        self._clips = clips
        self._random = [np.random.default_rng(stream) for stream in streams]
        self._next, self._end = np.zeros((2, len(streams)), np.int64)

    def frames(self, new_game: NDArray[np.bool_] | None) -> NDArray[np.uint8]:
        """Return each environment's next frame. If `new_game` is None, do so without advancing."""
        if new_game is None:
            return np.asarray(self._clips.frames[np.minimum(self._next, self._end - 1)])
        for row in np.flatnonzero(new_game | (self._next == self._end)):
            clip = self._random[row].integers(len(self._clips.starts))
            start, length = self._clips.starts[clip], self._clips.lengths[clip]
            self._next[row] = start + (self._random[row].integers(length) if new_game[row] else 0)
            self._end[row] = start + length
        self._next += 1
        return np.asarray(self._clips.frames[self._next - 1])
