"""From the settings of an Atari run to an experiment."""

from jaxrl_apdac.envs.atari.emulator import SIDE, STACK
from jaxrl_apdac.families.atari.evaluation import SETS, AtariEvaluation
from jaxrl_apdac.families.atari.trainer import AtariGames, atari_trainer
from jaxrl_apdac.families.off_policy.experiment import replay_experiment
from jaxrl_apdac.families.off_policy.settings import feature_maps, method_of, quicker_preset
from jaxrl_apdac.ops.trees import bytes_of, size_of
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment
from jaxrl_apdac.training.machine import gigabytes


def build(settings: Settings[str], execution: Execution) -> Experiment:
    games = AtariGames.for_training(settings, execution.threads, resuming=True)
    values = settings.values
    network, trainer = atari_trainer(games, execution)
    agent, replay = trainer.template
    outputs, products = feature_maps(values, "q_layers", SIDE, STACK)
    behind = "videos" if "videos" in values else "background"
    quicker = f"--{behind}={values[behind]}", f"--preset={quicker_preset(settings)}"
    return replay_experiment(
        settings,
        execution,
        trainer,
        (outputs, len(method_of(settings).agents) * products),  # the agents learn in turn
        packed=1,
        evaluation=AtariEvaluation(games, network, execution),
        network=network.description,
        parameters=size_of(trainer.policy_of(agent)),
        sets={"sets": list(SETS)},
        remedy=(
            f"Each seed's replay takes {gigabytes(bytes_of(replay))}. Lower --replay-size or "
            "--batch-size, or use --preset fast, whose attention is smaller."
        ),
        short_run=["april", *settings.choice, *quicker],
        prepare=lambda: games.background("train"),
        restarts_games=True,
    )
