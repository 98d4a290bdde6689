"""The same methods with networks, for observations that are images."""

from typing import Any, Literal

from crlbench import Spec, UsageError

from ..settings import Count, Positive, Presets
from .control import QLearning
from .learner import Learner
from .methods import Continuing, PermanentTransient, Resetting
from .networks import Design, NetworkLearner


class DeepTD(Continuing):
    """As in the paper, even the baseline is told of a switch, and empties its replay there."""

    needs = "boundaries"
    learning_rate: float
    presets: Presets = {
        "grid-prediction-image/*": {
            "filters": [8, 8],
            "pool": True,
            "units": [64],
            "optimiser": "sgd",
            "target_every": None,
            "learning_rate": 0.03,
        },
        "grid-prediction-image/smoke": {"update_every": 16},
        "minigrid-room/smoke": {"update_every": 16},
        "minigrid-room/quick": {"update_every": 8},
    }

    def __init__(
        self,
        spec: Spec,
        *,
        learning_rate: Positive = 3e-4,
        filters: tuple[Count, ...] = (16, 32, 64),  # one 2×2 convolution each
        pool: bool = False,  # a 2×2 max-pool after the first
        units: tuple[Count, ...] = (128, 64),  # the hidden layers of a head
        optimiser: Literal["adam", "sgd"] = "adam",
        batch_size: Count = 64,
        replay_size: Count = 100_000,
        update_every: Count = 1,  # steps between updates
        target_every: Count | None = 200,  # steps between copies to the target network, if any
        **settings: Any,
    ) -> None:
        if replay_size < batch_size:
            raise UsageError(f"replay_size must be at least batch_size, {batch_size}.")
        self.design = Design(
            filters, pool, units, optimiser, batch_size, replay_size, update_every, target_every
        )
        super().__init__(spec, learning_rate=learning_rate, **settings)

    def new_learner(self) -> Learner:
        self.refuse_chosen_features("These networks share a trunk")
        return NetworkLearner(
            self.spec, self.design, self.outputs, self.has_permanent, self.learning_rate, self.rng
        )

    def begin_task(self, task: int | None) -> None:
        self.learner.start_task()

    def diagnostics(self) -> dict[str, float]:
        assert isinstance(self.learner, NetworkLearner)
        return self.learner.gauge.read()


class DeepTDReset(Resetting, DeepTD):
    pass


class DeepPTTD(PermanentTransient, DeepTD):
    presets: Presets = {"grid-prediction-image/*": {"learning_rate": 0.01, "permanent_rate": 3e-4}}


class DeepQLearning(DeepTD, QLearning):
    pass


class DeepQLearningReset(Resetting, DeepQLearning):
    pass


class DeepPTQ(PermanentTransient, DeepQLearning):
    presets: Presets = {"minigrid-room/*": {"learning_rate": 1e-4, "permanent_rate": 3e-6}}
