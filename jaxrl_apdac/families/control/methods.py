"""APRiL, its ablations and its baselines on the control tasks, one row each."""

from dataclasses import replace

from jaxrl_apdac.agents.off_policy.april import april
from jaxrl_apdac.agents.off_policy.ddpg import AprilConfig
from jaxrl_apdac.families.off_policy.methods import AprilMethod, ablations
from jaxrl_apdac.method import BLUE, GREY, VERMILION, Style

# The settings that belong to each part of APRiL. A method that lacks the part omits them.
_STATE_AGENT = (
    *("state_hidden", "state_learning_rate", "state_saturation_coef"),
    *("scale_attention", "entropy_coef", "entropy_delay"),
)
_PIXEL_AGENT = (
    *("image_size", "object_radius", "centre_images", "random_shift"),
    *("actor_layers", "actor_hidden", "actor_learning_rate", "saturation_coef"),
)
_PIXEL_ATTENTION = (
    *("attention_layers", "local_norm", "attention_learning_rate", "attention_value_coef"),
    *("rescale_target", "saturate_target", "known_objects", "background_weight", "mask_channel"),
)

_APRIL = AprilMethod(
    name="april", label="APRiL", style=Style(VERMILION, "o"), config=AprilConfig, agent=april
)
_BASELINE = replace(
    _APRIL,
    name="baseline",
    label="Baseline",
    style=Style(BLUE, "s"),
    agents=("pixel",),
    omits=(*_STATE_AGENT, *_PIXEL_ATTENTION),
)
_STATE = replace(
    _APRIL,
    name="state",
    label="State",
    style=Style(GREY, "d"),
    agents=("state",),
    omits=(*_PIXEL_AGENT, *_PIXEL_ATTENTION),
)

_ABLATIONS = ablations(
    _APRIL, "rescale_target", "saturate_target", "known_objects", aligning=("background_weight",)
)

METHODS = {row.name: row for row in (_BASELINE, *_ABLATIONS, _APRIL, _STATE)}
