"""What PPO, DAAC and IDAAC share: acting, advantages, and epochs of minibatch steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl_apdac.agents.optimizer import OptimizerConfig, adam, muon, rate_share
from jaxrl_apdac.base.checks import check_arrays, refuse_taken_metrics
from jaxrl_apdac.base.config import Count, CountFromZero, Fraction, NonNegative, Positive
from jaxrl_apdac.base.interface import (
    Agent,
    EnvSpec,
    Extras,
    InputError,
    Metrics,
    Phase,
    Prediction,
    Rollout,
    SettingError,
    Stages,
    Tree,
)
from jaxrl_apdac.kernels.choices import Kernels, current_platform
from jaxrl_apdac.kernels.fusing import join_arrays
from jaxrl_apdac.kernels.native import is_available
from jaxrl_apdac.networks.layers import as_prediction, weights_only
from jaxrl_apdac.ops import losses
from jaxrl_apdac.ops.returns import (
    RewardScale,
    explained_variance,
    generalized_advantages,
    scale_rewards,
    standardize,
)
from jaxrl_apdac.ops.trees import map_slices, mean_of_slices

MOST_CPU_ROWS = 64
_SMALL_MINIBATCH = 256
POLICY_METRICS = ("loss/policy", "loss/entropy", "approx_kl", "clip_fraction")
"""The names that `policy_loss` reports."""
_LOSS_KEYS = 1_000  # folded into an update's key; far above the number of keys split from it

type Params = dict[str, Tree]
type Samples = dict[str, Array]
"""Rows of `obs`, `action`, `log_prob`, `value`, `target` and the standardised `advantage`."""


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(OptimizerConfig):
    """The settings that PPO, DAAC and IDAAC share."""

    num_envs: Count = 64
    """How many environments each seed plays in."""
    epochs: Count = 1
    """How many passes the policy makes over each rollout."""
    minibatches: Count = 16
    """How many minibatches a pass is cut into. Raileanu and Fergus (2021) use 8."""
    optimizer: Literal["adam", "muon"] = "adam"
    """Muon trains the hidden layers' kernels, and leaves the other weights to Adam."""
    learning_rate: NonNegative = 5e-4
    """Adam's step size."""
    muon_rate: NonNegative = 0.01
    """Muon's step size."""
    ramp_steps: CountFromZero = 0
    """Raise the learning rates in a straight line over this many steps. Fine-tuning does."""
    adam_eps: float = 1e-5
    max_grad_norm: Positive = 0.5
    """Limit on the norm of each optimiser's gradient."""
    gamma: Fraction = 0.999
    """Discount of returns."""
    gae_lambda: Fraction = 0.95
    """Decay of generalised advantage estimation."""
    clip: Positive = 0.2
    """Clip range of the probability ratio and of the value."""
    entropy_coef: NonNegative = 0.01
    """Weight of the entropy bonus."""
    reward_gamma: Fraction = 0.99
    """Discount of the running sums that rewards are scaled by. It does not follow gamma."""
    reward_clip: Positive = 10.0
    """Limit on the size of a scaled reward."""

    def check_batch(self, rollout_steps: int) -> None:
        samples = self.num_envs * rollout_steps
        batch = f"{self.num_envs} environments × {rollout_steps} steps = {samples}"
        if samples % self.minibatches:
            raise SettingError("minibatches", f"{self.minibatches} does not divide {batch} samples")
        if samples < 2:
            raise InputError(f"advantages cannot be standardised over {batch} sample")


class OnPolicyState(struct.PyTreeNode):
    params: Params
    opt_state: dict[str, optax.OptState]
    """One entry per optimiser."""
    reward_scale: RewardScale
    updates: Array


class Epochs(NamedTuple):
    """Passes over a rollout in shuffled minibatches, on every `every`-th update."""

    step: Callable[[OnPolicyState, Samples, Array], tuple[OnPolicyState, Metrics]]
    """Learns from one minibatch. It is given a random key that is new for each minibatch."""
    metrics: Sequence[str] | None
    """The names that `step` reports.

    It is None where the loss is a user's. The names are then found by tracing `step`, and each
    minibatch also holds its rows of the rollout's extras.
    """
    passes: int
    every: int = 1
    idle: Callable[[Samples], Metrics] = lambda samples: {}
    """What to report, in place of zeros, on the updates in between."""

    def is_due(self, state: OnPolicyState) -> Array:
        return state.updates % self.every == 0


class Work(NamedTuple):
    """An update in progress, which each minibatch step passes to the next."""

    state: OnPolicyState
    samples: Samples
    """The frames are left out, and stay in the rollout. `partner` may index a second frame."""
    orders: tuple[Array, ...]
    """The rows of each minibatch, for each phase of the update."""
    key: Array
    """The source of each minibatch's key."""
    metrics: Metrics


@dataclass(frozen=True)
class Learner:
    """A network with the settings that train it."""

    config: OnPolicyConfig
    network: nn.Module
    """Maps observations to a `Prediction`, or to its logits and value."""
    spec: EnvSpec
    given_optimizer: optax.GradientTransformation | None = None

    @property
    def optimizer(self) -> optax.GradientTransformation:
        if self.given_optimizer:
            return self.given_optimizer
        rest = adam(self.config, self.config.learning_rate)
        if self.config.optimizer == "muon":
            return muon(self.config.muon_rate, rest, self.spec.num_actions)
        return rest

    def fresh_network(self, key: Array) -> tuple[Params, Prediction]:
        output, variables = self.network.init_with_output(key, self.spec.blank_obs(1))
        return weights_only(variables), as_prediction(output, self.spec.num_actions)

    def predict(self, params: Params, obs: Tree) -> Prediction:
        def apply(obs: Tree) -> Prediction:
            return as_prediction(self.network.apply({"params": params}, obs), self.spec.num_actions)

        prediction: Prediction = map_slices(apply, obs, slice_rows())
        return prediction

    def group_of(self, submodule: str) -> str:
        """Name the group of weights that a top-level submodule is in. Each has one optimiser."""
        return "all"

    def members(self, group: str, params: Params) -> Params:
        return {name: tree for name, tree in params.items() if self.group_of(name) == group}

    def start(self, params: Params) -> OnPolicyState:
        groups = {self.group_of(name) for name in params}
        return OnPolicyState(
            params=params,
            opt_state={group: self.optimizer.init(self.members(group, params)) for group in groups},
            reward_scale=RewardScale.start(self.config.num_envs),
            updates=jnp.int32(0),
        )

    def descend(
        self,
        state: OnPolicyState,
        group: str,
        loss: Callable[[Params, Samples], tuple[Array, Metrics]],
        batch: Samples,
        *,
        sliced: bool = True,
    ) -> tuple[OnPolicyState, Metrics]:
        """Take a step of a group's optimiser. A loss can be `sliced` if it is a mean over rows."""
        params, opt_state = self.members(group, state.params), state.opt_state[group]
        gradient = jax.grad(lambda params, part: loss(state.params | params, part), has_aux=True)
        rows, most = len(jax.tree.leaves(batch)[0]), slice_rows() if sliced else None
        if most and rows <= _SMALL_MINIBATCH:
            # Each call maps its working memory afresh if that passes 32 MB. A small minibatch has
            # too few slices to pay for that, so its slices are kept below the mark.
            most = min(most, MOST_CPU_ROWS // 2)
        grads, metrics = mean_of_slices(lambda part: gradient(params, part), batch, most)
        grads, separate = join_arrays(grads, Kernels.for_this_device())
        norm = optax.tree.norm(grads)
        grads = optax.tree.scale(jnp.minimum(1, self.config.max_grad_norm / (norm + 1e-6)), grads)
        steps, opt_state = self.optimizer.update(separate(grads), opt_state, params)
        rollout_size = rows * self.config.minibatches
        steps = optax.tree.scale(self.rate_share(state, rollout_size), steps)
        state = state.replace(
            params=state.params | optax.apply_updates(params, steps),
            opt_state=state.opt_state | {group: opt_state},
        )
        refuse_taken_metrics(metrics, [f"grad_norm/{group}"])
        return state, metrics | {f"grad_norm/{group}": norm}

    def rate_share(self, state: OnPolicyState, rollout_size: int) -> Array | float:
        """Annealing counts the steps before this rollout, so the first update has the full rate."""
        steps = state.updates.astype(jnp.float32) * rollout_size
        share = rate_share(self.config, steps)
        if self.config.ramp_steps:
            share *= jnp.minimum((steps + rollout_size) / self.config.ramp_steps, 1)
        return share

    def act(
        self, state: OnPolicyState, obs: Tree, key: Array, *, explore: bool
    ) -> tuple[Array, Extras]:
        """Sample from the policy. The papers evaluate that way too, so `explore` is unused."""
        check_arrays("obs", obs, self.spec.obs, "batch")
        logits, value, _ = self.predict(state.params, obs)
        action = jax.random.categorical(key, logits).astype(jnp.int32)
        return action, {"log_prob": losses.log_probability(logits, action), "value": value}

    def samples(self, state: OnPolicyState, rollout: Rollout) -> tuple[OnPolicyState, Samples]:
        """Scale the rewards and estimate advantages.

        A time limit counts as an ordinary end, unless the extras hold the `final_value` there.
        """
        c, value = self.config, rollout.extras["value"]
        done, reward = rollout.terminated | rollout.truncated, rollout.reward.astype(jnp.float32)
        scale, reward = scale_rewards(
            state.reward_scale, reward, done, c.reward_gamma, c.reward_clip
        )
        if "final_value" in rollout.extras:
            is_cut = rollout.truncated & ~rollout.terminated
            reward += c.gamma * jnp.where(is_cut, rollout.extras["final_value"], 0)
        last_value = self.predict(state.params, rollout.last_obs).value
        advantage = generalized_advantages(reward, value, done, last_value, c.gamma, c.gae_lambda)
        samples = {
            "action": rollout.action,
            "log_prob": rollout.extras["log_prob"],
            "value": value,
            "target": advantage + value,
            "advantage": standardize(advantage),
        }
        return state.replace(reward_scale=scale), jax.tree.map(jnp.ravel, samples)

    def agent(
        self,
        init: Callable[[Array], OnPolicyState],
        schedule: Sequence[Epochs],
        annotate: Callable[[Rollout, Array], Samples] = lambda rollout, key: {},
    ) -> Agent[OnPolicyState, Rollout]:
        """Make an agent whose update runs `schedule`. `annotate` can add columns to the samples."""

        def begin(state: OnPolicyState, rollout: Rollout, key: Array) -> Work:
            self._check(rollout)
            state, samples = self.samples(state, rollout)
            annotate_key, *keys = jax.random.split(key, 1 + len(schedule))
            orders = tuple(
                _shuffle(order_key, rollout.reward.size, epochs.passes, self.config.minibatches)
                for order_key, epochs in zip(keys, schedule, strict=True)
            )
            samples |= annotate(rollout, annotate_key)
            metrics = self._rollout_metrics(state, samples)
            for epochs, order in zip(schedule, orders, strict=True):
                if (names := epochs.metrics) is None:
                    batch = _minibatch(epochs, samples, rollout, order[0])
                    names = jax.eval_shape(epochs.step, state, batch, key)[1]
                    refuse_taken_metrics(names, metrics)
                metrics |= {name: jnp.float32(0) for name in names}
                for name, value in epochs.idle(samples).items():
                    metrics[name] = jnp.where(epochs.is_due(state), 0, value)
            return Work(state, samples, orders, jax.random.fold_in(key, _LOSS_KEYS), metrics)

        def end(work: Work) -> tuple[OnPolicyState, Metrics]:
            return work.state.replace(updates=work.state.updates + 1), work.metrics

        phases = tuple(_phase(index, epochs) for index, epochs in enumerate(schedule))
        return Agent(init, self.act, lambda state, rollout, key: state, Stages(begin, phases, end))

    def _rollout_metrics(self, state: OnPolicyState, samples: Samples) -> Metrics:
        """The learning rate of a user's optimiser is not known, so it is not reported."""
        explained = explained_variance(samples["value"], samples["target"])
        metrics = {"explained_variance": jnp.float32(explained)}
        if self.given_optimizer is None:
            share = self.rate_share(state, len(samples["value"]))
            metrics["learning_rate"] = jnp.float32(self.config.learning_rate * share)
        return metrics

    def _check(self, rollout: Rollout) -> None:
        shape = (len(rollout.reward), self.config.num_envs)
        columns = {k: getattr(rollout, k) for k in ("action", "reward", "terminated", "truncated")}
        for name, column in (columns | required_extras(rollout, "log_prob", "value")).items():
            if column.shape != shape:
                raise InputError(
                    f"the rollout's {name} must have shape (steps, num_envs) = {shape}, "
                    f"got {column.shape}"
                )
        check_arrays("rollout.obs", rollout.obs, self.spec.obs, *shape)
        check_arrays("rollout.last_obs", rollout.last_obs, self.spec.obs, shape[1])
        self.config.check_batch(shape[0])


def required_extras(rollout: Rollout, *names: str) -> Extras:
    if missing := [name for name in names if name not in rollout.extras]:
        raise InputError(f"rollout.extras must hold {' and '.join(missing)}")
    return {name: rollout.extras[name] for name in names}


def policy_loss(config: OnPolicyConfig, logits: Array, batch: Samples) -> tuple[Array, Metrics]:
    """Return PPO's clipped surrogate loss minus the entropy bonus, and its metrics."""
    log_ratio = losses.log_probability(logits, batch["action"]) - batch["log_prob"]
    policy = losses.clipped_policy_loss(log_ratio, batch["advantage"], config.clip).mean()
    entropy = losses.entropy(logits).mean()
    terms = {
        "loss/policy": policy,
        "loss/entropy": entropy,
        "approx_kl": jnp.mean(jnp.expm1(log_ratio) - log_ratio),
        "clip_fraction": jnp.mean(jnp.abs(jnp.expm1(log_ratio)) > config.clip, dtype=jnp.float32),
    }
    return policy - config.entropy_coef * entropy, terms


def value_loss(config: OnPolicyConfig, value: Array, batch: Samples) -> Array:
    return losses.clipped_value_loss(value, batch["value"], batch["target"], config.clip).mean()


def slice_rows() -> int | None:
    """Return the most rows that a network takes at a time, or None for all of them.

    On a CPU, XLA's convolutions are fastest on a few rows, whose activations stay in the cache. The
    native kernels go image by image anyway, and need more rows to share out among the cores.
    """
    if current_platform() != "cpu":
        return None
    return MOST_CPU_ROWS if is_available() else 16


def _shuffle(key: Array, rows: int, passes: int, minibatches: int) -> Array:
    orders = jnp.broadcast_to(jnp.arange(rows, dtype=jnp.int32), (passes, rows))
    shuffled = jax.random.permutation(key, orders, axis=1, independent=True)
    return shuffled.reshape(passes * minibatches, -1)


def _phase(index: int, epochs: Epochs) -> Phase[Rollout]:
    def length(work: Work) -> Array:
        return jnp.where(epochs.is_due(work.state), len(work.orders[index]), 0)

    def step(work: Work, rollout: Rollout, i: Array) -> Work:
        order = work.orders[index]
        batch = _minibatch(epochs, work.samples, rollout, order[i])
        key = jax.random.fold_in(jax.random.fold_in(work.key, index), i)
        state, terms = epochs.step(work.state, batch, key)
        means = {name: work.metrics[name] + jnp.float32(terms[name]) / len(order) for name in terms}
        return work._replace(state=state, metrics=work.metrics | means)

    return Phase(length, step)


def _minibatch(epochs: Epochs, samples: Samples, rollout: Rollout, rows: Array) -> Samples:
    batch = {name: column[rows] for name, column in samples.items()}
    batch["obs"] = _rows(rollout.obs, rows)
    if "partner" in batch:
        batch["partner_obs"] = _rows(rollout.obs, batch["partner"])
    extras: Samples = _rows(rollout.extras, rows) if epochs.metrics is None else {}
    return extras | batch


def _rows(columns: Tree, rows: Array) -> Tree:
    """Flatten the leading axes (steps, environments) of each array, and take the chosen rows."""
    return jax.tree.map(lambda x: jnp.reshape(x, (-1, *x.shape[2:]))[rows], columns)
