"""The settings of a run of the PPO family on a Gymnasium environment."""

from dataclasses import dataclass, field

from jaxrl_apdac.envs.custom.gym_game import GymGame
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.on_policy_settings import Arena, OnPolicySettings
from jaxrl_apdac.studies.study import NOT_A_FLAG


@dataclass(frozen=True, kw_only=True)
class GymSettings(OnPolicySettings):
    """`env` is the environment's name as a folder."""

    game: GymGame = field(metadata=NOT_A_FLAG)

    def record(self) -> Record:
        return super().record() | ({"gymnasium_id": self.game.id} if self.game.id else {})

    def arena(self, threads: int) -> Arena:
        game = self.game
        return Arena(
            "gymnasium", game.spec, game.make, {"test": game.make}, {}, 4 * game.time_limit
        )
