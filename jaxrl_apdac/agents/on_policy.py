"""What the PPO family shares: acting, advantages, and epochs of minibatch steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl_apdac.agents.drac import AUGMENTATIONS, drac_terms
from jaxrl_apdac.agents.inverse import inverse_loss, makes_guesses, previous_steps
from jaxrl_apdac.agents.optimizer import OptimizerConfig, adam, for_hidden_kernels, muon, rate_share
from jaxrl_apdac.agents.soap import soap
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
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.fusing import join_arrays
from jaxrl_apdac.networks.layers import checked_output
from jaxrl_apdac.networks.running import MOST_CPU_ROWS, STATISTICS, Model, slice_rows
from jaxrl_apdac.ops import losses
from jaxrl_apdac.ops.returns import (
    RewardScale,
    explained_variance,
    generalized_advantages,
    scale_rewards,
    standardize,
)
from jaxrl_apdac.ops.trees import bytes_of, mean_of_slices, rows_of, shuffled_minibatches

_SMALL_MINIBATCH = 256
_MOST_KEPT_BYTES = 22e6  # a step's frames and gradients take about 10 MB beside these
_LONGEST_SEQUENCE = 32  # the most steps that a gradient goes back through a memory
POLICY_METRICS = ("loss/policy", "loss/entropy", "approx_kl", "clip_fraction")
"""The names that `policy_loss` reports."""
_LOSS_KEYS = 1_000  # folded into an update's key; far above the number of keys split from it

type Params = dict[str, Tree]
type Samples = dict[str, Array]
"""Rows of `obs`, `action`, `log_prob`, `value`, `target` and the standardised `advantage`."""
type Predict = Callable[..., Prediction]
"""Applies the network to a batch of observations, with the weights that are being trained."""
type Loss = Callable[[Predict, Params, Samples], tuple[Array, Metrics]]


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(OptimizerConfig):
    """The settings that the PPO family shares."""

    num_envs: Count = 64
    """How many environments each seed plays in."""
    epochs: Count = 1
    """How many passes the policy makes over each rollout."""
    minibatches: Count = 16
    """How many minibatches a pass is cut into. Raileanu and Fergus (2021) use 8."""
    optimizer: Literal["adam", "muon", "soap"] = "adam"
    """Muon and SOAP train the hidden layers' kernels, and leave the other weights to Adam."""
    learning_rate: NonNegative = 5e-4
    """Adam's step size."""
    muon_rate: NonNegative = 0.01
    """Muon's step size."""
    soap_rate: NonNegative = 3e-3
    """SOAP's step size."""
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
    augment: Literal["none", "crop"] = "none"
    """Add DrAC's loss, by which a randomly cropped frame keeps its policy and its value."""
    augment_coef: NonNegative = 0.1
    """Weight of that loss."""
    inverse_coef: NonNegative | None = None
    """Weight of guessing the previous action, which teaches --pooling attention where to look."""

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

    With None, the names are found by tracing `step`, and each minibatch also holds its rows of the
    rollout's extras.
    """
    passes: int
    every: int = 1
    idle: Callable[[Samples], Metrics] = lambda samples: {}
    """What to report, in place of zeros, on the updates in between."""
    unbroken: bool = False
    """Fill minibatches with whole rollouts of single environments, as far as their size allows."""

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
        name, rest = self.config.optimizer, adam(self.config, self.config.learning_rate)
        if name == "adam":
            return rest
        hidden = muon(self.config.muon_rate) if name == "muon" else soap(self.config.soap_rate)
        return for_hidden_kernels(name, hidden, rest, self.spec.num_actions)

    @cached_property
    def _model(self) -> Model:
        return Model(self.network, self.spec.obs)

    @property
    def has_memory(self) -> bool:
        return self._model.carry_size > 0

    @cached_property
    def _is_guessing(self) -> bool:
        """A network that makes no guess may still act, whatever weight its run records."""
        return self.config.inverse_coef is not None and makes_guesses(self._model, self.spec)

    def fresh_network(self, key: Array) -> tuple[Params, Prediction]:
        """New weights, and a prediction that shows the shapes of the network's outputs."""
        params = self._model.init(key)
        shapes = jax.eval_shape(self.predict, params, self.spec.blank_obs(1))
        return params, jax.tree.map(jnp.zeros_like, shapes)

    def predict(self, params: Params, obs: Tree, carry: Array | None = None) -> Prediction:
        """Apply the network as it acts."""
        return self._step(params, obs, carry)[0]

    def _step(self, params: Params, obs: Tree, carry: Array | None) -> tuple[Prediction, Array]:
        prediction, following = self._model.act(params, obs, carry)
        checked_output("the network's logits", prediction.logits, (1, self.spec.num_actions))
        return prediction, following

    def group_of(self, submodule: str) -> str:
        """Name the group of weights that a top-level submodule is in. Each has one optimiser."""
        return "all"

    def members(self, group: str, params: Params) -> Params:
        trained = (name for name in params if name != STATISTICS)
        return {name: params[name] for name in trained if self.group_of(name) == group}

    def start(self, params: Params) -> OnPolicyState:
        groups = {self.group_of(name) for name in params if name != STATISTICS}
        return OnPolicyState(
            params=params,
            opt_state={group: self.optimizer.init(self.members(group, params)) for group in groups},
            reward_scale=RewardScale.start(self.config.num_envs),
            updates=jnp.int32(0),
        )

    def descend(
        self,
        state: OnPolicyState,
        loss: Loss,
        batch: Samples,
        key: Array,
        *,
        group: str = "all",
        optimizer: str | None = None,
        sliced: bool = True,
        augmented: Sequence[str] = ("policy", "value"),
        rollout_size: int | None = None,
    ) -> tuple[OnPolicyState, Metrics]:
        """Take a step of the optimiser on `loss(predict, params, batch)`.

        Args:
            group: The weights to move.
            optimizer: The entry of `state.opt_state` to use, if that is not the group's.
            sliced: The loss is a mean over rows, so a CPU may take a few of them at a time.
            augmented: The outputs that `config.augment` adds a term for.
            rollout_size: For annealing, if the batch is not one of `config.minibatches`.
        """
        name, params = optimizer or group, self.members(group, state.params)
        rows, sequences = (pick(map(len, jax.tree.leaves(batch))) for pick in (max, min))
        parts = batch, jax.random.split(jax.random.fold_in(key, _LOSS_KEYS), rows)

        def minimised(own: Params, part: Tree) -> tuple[Array, tuple[Metrics, Params]]:
            return self._minimised(loss, group, augmented, state.params | own, *part)

        # Batch statistics must not depend on how a device cuts up the minibatch.
        most = slice_rows() if sliced and STATISTICS not in state.params else None
        if most == MOST_CPU_ROWS and most <= rows <= _SMALL_MINIBATCH and not self.has_memory:
            # Each call maps its working memory afresh if that passes 32 MB. A small minibatch has
            # too few slices to pay for that, so its slices are kept below the mark.
            part = jax.tree.map(lambda x: x[:most], parts)
            most //= 2 if _kept_bytes(minimised, params, part) > _MOST_KEPT_BYTES else 1
        grads, (metrics, statistics) = mean_of_slices(
            lambda part: jax.grad(minimised, has_aux=True)(params, part),
            parts,
            most and max(most * sequences // rows, 1),
        )
        grads, separate = join_arrays(grads, Kernels.for_this_device())
        norm = optax.tree.norm(grads)
        grads = optax.tree.scale(jnp.minimum(1, self.config.max_grad_norm / (norm + 1e-6)), grads)
        steps, opt_state = self.optimizer.update(separate(grads), state.opt_state[name], params)
        share = self.rate_share(state, rollout_size or rows * self.config.minibatches)
        moved = optax.apply_updates(params, optax.tree.scale(share, steps))
        state = state.replace(
            params=state.params | moved | statistics, opt_state=state.opt_state | {name: opt_state}
        )
        refuse_taken_metrics(metrics, [f"grad_norm/{name}"])
        return state, metrics | {f"grad_norm/{name}": norm}

    def _minimised(
        self,
        loss: Loss,
        group: str,
        augmented: Sequence[str],
        params: Params,
        batch: Samples,
        keys: Array,
    ) -> tuple[Array, tuple[Metrics, Params]]:
        """The loss with any added terms, its metrics, and the network's new running averages."""
        memory = (batch.get("carry"), batch.get("begins")) if self.has_memory else (None, None)
        guessing = self._is_guessing and "previous_action" in batch
        run = partial(self._model.run, key=keys[0], guessing=guessing)
        own = run(params, batch["obs"], *memory) if "obs" in batch else None

        def predict(obs: Tree, carry: Array | None = None) -> Prediction:
            """Frames stand in the places of the batch's own, unless each has its `carry`."""
            if own and obs is batch["obs"] and carry is None:
                return own.prediction
            context = memory if carry is None else (carry, None)
            return run(params, obs, *context).prediction

        total, metrics = loss(predict, params, batch)
        if augmented and (augment := AUGMENTATIONS.get(self.config.augment)):
            terms = drac_terms(augment, predict, batch["obs"], keys)
            total += self.config.augment_coef * sum(terms[name] for name in augmented)
            metrics = metrics | {f"loss/augmented_{name}": terms[name] for name in augmented}
        guesses = [x for top, x in own.guesses if self.group_of(top) == group] if own else []
        if guesses and self.config.inverse_coef is not None:
            inverse = inverse_loss(guesses, batch)
            total += self.config.inverse_coef * inverse
            metrics = metrics | {f"loss/inverse_{group}": inverse}
        return total, (metrics, own.statistics if own else {})

    def rate_share(self, state: OnPolicyState, rollout_size: int) -> Array | float:
        """Annealing counts the steps before this rollout, so the first update has the full rate."""
        steps = state.updates.astype(jnp.float32) * rollout_size
        share = rate_share(self.config, steps)
        if self.config.ramp_steps:
            share *= jnp.minimum((steps + rollout_size) / self.config.ramp_steps, 1)
        return share

    def act(
        self,
        state: OnPolicyState,
        obs: Tree,
        key: Array,
        *,
        explore: bool,
        carry: Array | None = None,
    ) -> tuple[Array, Extras]:
        """Sample from the policy. The papers evaluate that way too, so `explore` is unused."""
        check_arrays("obs", obs, self.spec.obs, "batch")
        (logits, value, _), following = self._step(state.params, obs, carry)
        action = jax.random.categorical(key, logits).astype(jnp.int32)
        extras = {"log_prob": losses.log_probability(logits, action), "value": value}
        extras |= {"logits": logits} if self._is_guessing else {}
        return action, extras | ({"carry": following} if self.has_memory else {})

    def samples(self, state: OnPolicyState, rollout: Rollout) -> tuple[OnPolicyState, Samples]:
        value, memory, last_carry = rollout.extras["value"], {}, None
        ended = rollout.terminated | rollout.truncated
        if self.has_memory:
            given = rollout.first_carry
            after = jnp.where(ended[..., None], 0, required_extras(rollout, "carry")["carry"])
            first = jnp.zeros_like(after[0]) if given is None else given
            memory["carry"], last_carry = jnp.concatenate([first[None], after[:-1]]), after[-1]
            memory["begins"] = jnp.concatenate([jnp.zeros_like(ended[:1]), ended[:-1]])
        last_value = self.predict(state.params, rollout.last_obs, last_carry).value
        scale, advantage = advantages(self.config, state.reward_scale, rollout, last_value)
        samples = {
            "action": rollout.action,
            "log_prob": rollout.extras["log_prob"],
            "value": value,
            "target": advantage + value,
            "advantage": standardize(advantage),
        }
        if self._is_guessing:
            # A user's own `act` need not give its logits. The guesses then start from even odds.
            logits = rollout.extras.get("logits", jnp.zeros((*ended.shape, self.spec.num_actions)))
            samples |= previous_steps(rollout.action, logits, ended)
        elif self.config.inverse_coef is not None:
            makes_guesses(self._model, self.spec, required=True)
        return state.replace(reward_scale=scale), jax.tree.map(
            lambda x: x.reshape(-1, *x.shape[2:]), samples | memory
        )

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
            shape, minibatches = rollout.reward.shape, self.config.minibatches
            orders = tuple(
                shuffled_minibatches(
                    order_key, shape, epochs.passes, minibatches, self._run_length(epochs, rollout)
                )
                for order_key, epochs in zip(keys, schedule, strict=True)
            )
            samples |= annotate(rollout, annotate_key)
            metrics = self._rollout_metrics(state, samples)
            adds_terms = self.config.augment in AUGMENTATIONS or self._is_guessing
            for epochs, order in zip(schedule, orders, strict=True):
                if (names := epochs.metrics) is None or adds_terms:
                    batch = self._minibatch(epochs, samples, rollout, order[0])
                    names = jax.eval_shape(epochs.step, state, batch, key)[1]
                    refuse_taken_metrics(names, metrics)
                metrics |= {name: jnp.float32(0) for name in names}
                for name, value in epochs.idle(samples).items():
                    metrics[name] = jnp.where(epochs.is_due(state), 0, value)
            return Work(state, samples, orders, jax.random.fold_in(key, _LOSS_KEYS), metrics)

        def end(work: Work) -> tuple[OnPolicyState, Metrics]:
            return work.state.replace(updates=work.state.updates + 1), work.metrics

        phases = tuple(self._phase(index, epochs) for index, epochs in enumerate(schedule))
        return Agent(init, self.act, lambda state, rollout, key: state, Stages(begin, phases, end))

    def _run_length(self, epochs: Epochs, rollout: Rollout) -> int:
        """How many consecutive steps of an environment stay together in a minibatch."""
        most = math.gcd(len(rollout.reward), rollout.reward.size // self.config.minibatches)
        if self.has_memory:
            return max(n for n in range(1, _LONGEST_SEQUENCE + 1) if most % n == 0)
        return most if epochs.unbroken else 1

    def _phase(self, index: int, epochs: Epochs) -> Phase[Rollout]:
        def length(work: Work) -> Array:
            return jnp.where(epochs.is_due(work.state), len(work.orders[index]), 0)

        def step(work: Work, rollout: Rollout, i: Array) -> Work:
            order = work.orders[index]
            batch = self._minibatch(epochs, work.samples, rollout, order[i])
            key = jax.random.fold_in(jax.random.fold_in(work.key, index), i)
            state, terms = epochs.step(work.state, batch, key)
            means = {k: work.metrics[k] + jnp.float32(x) / len(order) for k, x in terms.items()}
            return work._replace(state=state, metrics=work.metrics | means)

        return Phase(length, step)

    def _minibatch(
        self, epochs: Epochs, samples: Samples, rollout: Rollout, rows: Array
    ) -> Samples:
        batch = {name: column[rows] for name, column in samples.items()}
        batch["obs"] = rows_of(rollout.obs, rows)
        if "partner" in batch:
            batch["partner_obs"] = rows_of(rollout.obs, batch["partner"])
        if self.has_memory:
            run = self._run_length(epochs, rollout)
            batch["carry"], batch["begins"] = (
                batch["carry"][::run],
                batch["begins"].reshape(-1, run),
            )
            if "partner" in batch:
                batch["own_carry"] = samples["carry"][rows]
                batch["partner_carry"] = samples["carry"][batch["partner"]]
        extras: Samples = rows_of(rollout.extras, rows) if epochs.metrics is None else {}
        return extras | batch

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


def _kept_bytes(loss: Callable[..., tuple[Array, Tree]], params: Params, batch: Tree) -> int:
    """What the backward pass keeps of the forward pass, which is most of the working memory."""

    def backward(params: Params, batch: Tree) -> Tree:
        return jax.vjp(lambda params: loss(params, batch), params, has_aux=True)[1]

    return bytes_of(jax.eval_shape(backward, params, batch))


def advantages(
    config: OnPolicyConfig, scale: RewardScale, rollout: Rollout, last_value: Array
) -> tuple[RewardScale, Array]:
    """Scale the rewards and estimate advantages.

    A time limit counts as an ordinary end, unless the extras hold the `final_value` there.
    """
    c, value = config, rollout.extras["value"]
    done, reward = rollout.terminated | rollout.truncated, rollout.reward.astype(jnp.float32)
    scale, reward = scale_rewards(scale, reward, done, c.reward_gamma, c.reward_clip)
    if "final_value" in rollout.extras:
        is_cut = rollout.truncated & ~rollout.terminated
        reward += c.gamma * jnp.where(is_cut, rollout.extras["final_value"], 0)
    return scale, generalized_advantages(reward, value, done, last_value, c.gamma, c.gae_lambda)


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
