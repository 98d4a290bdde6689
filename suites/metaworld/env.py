"""Meta-World's tasks as seedable environments that come back from a pickle exactly.

The package ignores `reset(seed=)`, declares bounds of zero for a visible goal, and changes its
trajectory when it is copied. Here one seed determines an episode, so a copy is restored by
replaying the episode's actions from that seed.
"""

from typing import Any, Literal

import gymnasium as gym
import mujoco
import numpy as np
from metaworld import env_dict

from crlbench import Array, UsageError

EPISODE_STEPS = 200
MUJOCO = "3.3.0"  # Meta-World itself pins this only below Python 3.14


class MetaWorld(gym.Env[Array, Array]):
    """A fixed layout is drawn from `layout_seed`, and a random one anew for each episode."""

    def __init__(
        self,
        task: str,
        goal: Literal["hidden", "visible"],
        layout: Literal["fixed", "random"],
        layout_seed: int = 0,
    ) -> None:
        if mujoco.__version__ != MUJOCO:
            raise UsageError(
                f"The Meta-World suites have the physics of MuJoCo {MUJOCO}, and this is "
                f"{mujoco.__version__}. On Python 3.11 to 3.13, pip install mujoco=={MUJOCO}."
            )
        if f"{task}-v3" not in env_dict.ALL_V3_ENVIRONMENTS:
            raise ValueError(f"Meta-World has no task {task!r}")
        if goal not in ("hidden", "visible") or layout not in ("fixed", "random"):
            raise ValueError('goal is "hidden" or "visible", and layout is "fixed" or "random"')
        self.task, self.goal, self.layout, self.layout_seed = task, goal, layout, layout_seed
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (39,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (4,), np.float32)
        self.simulator: Any = None  # takes 0.2 s to build, so it waits for the first reset
        self.episode_seed: int | None = None
        self.actions: list[Array] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        drawn = int(self.np_random.integers(2**31))
        return self._start(self.layout_seed if self.layout == "fixed" else drawn), {}

    def _start(self, episode_seed: int) -> Array:
        if self.simulator is None:
            if self.goal == "hidden":
                cls = env_dict.ALL_V3_ENVIRONMENTS_GOAL_HIDDEN[f"{self.task}-v3-goal-hidden"]
            else:
                name = f"{self.task}-v3-goal-observable"
                cls = env_dict.ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[name]
            self.simulator = cls(seed=0)  # with a seed, it restores NumPy's global generator
            # These two flags make each reset draw a layout from the simulator's own generator.
            self.simulator._freeze_rand_vec, self.simulator.seeded_rand_vec = False, True
        self.episode_seed, self.actions = episode_seed, []
        self.simulator.seed(episode_seed)
        return self.simulator.reset()[0].astype(np.float32)

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self.actions.append(action := np.array(action, np.float32))
        observation, reward, _, _, info = self.simulator.step(action)
        truncated = len(self.actions) >= EPISODE_STEPS
        success = {"success": bool(info["success"])}
        return observation.astype(np.float32), float(reward), False, truncated, success

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"simulator": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.episode_seed is not None:
            self._start(self.episode_seed)
            for action in state["actions"]:
                self.step(action)


gym.register("crlbench/MetaWorld-v0", f"{__name__}:MetaWorld", order_enforce=False)
