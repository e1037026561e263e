"""From the settings of a run on a control task to an experiment."""

from functools import partial

import numpy as np

from jaxrl_apdac.envs.control.task import Task
from jaxrl_apdac.families.control.evaluation import ControlEvaluation, clips_in
from jaxrl_apdac.families.control.settings import TaskConfig, VideoSetConfig
from jaxrl_apdac.families.control.trainer import control_trainer
from jaxrl_apdac.families.off_policy.experiment import replay_experiment
from jaxrl_apdac.families.off_policy.settings import feature_maps, quicker_preset
from jaxrl_apdac.ops.trees import bytes_of, size_of
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment
from jaxrl_apdac.training.machine import gigabytes

_PACKED = 0.25  # twice what Walker2D's frames keep of their size; the other tasks' keep less


def build(settings: Settings[Task], execution: Execution) -> Experiment:
    network, trainer = control_trainer(settings, execution)
    trainer.make_env(np.zeros(1, np.int32))  # a missing extra is refused before any writing
    videos, (agent, replay) = settings.section(VideoSetConfig), trainer.template
    clips = partial(clips_in, videos.videos, videos.video_frames) if videos.videos else None
    evaluation = ControlEvaluation(settings, network, execution, clips)
    side, channels = settings.section(TaskConfig).image_size or 0, settings.environment.channels
    return replay_experiment(
        settings,
        execution,
        trainer,
        feature_maps(settings.values, "actor_layers", side, channels),
        _PACKED,
        evaluation=evaluation,
        network=network.description,
        parameters=size_of([learner.params for learner in agent.learners.values()]),
        sets={"sets": evaluation.sets},
        remedy=(
            f"Each seed's replay takes {gigabytes(bytes_of(replay))} (--replay-size) and its "
            f"weights {gigabytes(bytes_of(agent))} (--actor-layers, --actor-hidden). Lower one of "
            "these or --batch-size."
        ),
        short_run=["april", *settings.choice, "--preset", quicker_preset(settings)],
        prepare=clips or (lambda: None),
        curve_from_zero=True,
    )
