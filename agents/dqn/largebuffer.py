"""LargeBuffer, and the option that FAME's released code needs of it and of PT-DQN."""

from typing import Any

from crlbench import Spec

from ..settings import Presets
from .learner import DQN


class Reinitialisable(DQN):
    """Is told nothing, unless it is to start afresh at each switch, as in FAME's release."""

    def __init__(self, spec: Spec, *, reinitialise: bool = False, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.reinitialise = reinitialise

    @staticmethod
    def needs_for(settings: dict[str, Any]) -> str:
        return "boundaries" if settings.get("reinitialise") else "nothing"

    def begin_task(self, task: int | None) -> None:
        if self.reinitialise:
            self.start_over()


class LargeBuffer(Reinitialisable):
    """Keeps a replay that outlasts a task."""

    presets: Presets = {
        "*": {"replay_size": 150_000},
        "minatar/paper": {"replay_size": 500_000, "learning_rate": 1e-4},
        "forage/paper": {"replay_size": 250_000},
    }
