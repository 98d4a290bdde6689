"""Running code that owns its loop, such as Stable-Baselines3's, inside the harness's loop.

The two loops take turns on one thread, as greenlets. So a script repeats from its seed as any
agent does, and its exceptions, its debugger and Ctrl-C all work as usual.
"""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from greenlet import GreenletExit, getcurrent, greenlet

from crlbench import Array, Spec, Step, UsageError


class Script:
    """A subclass writes `train(self, env)`, which never returns, and `policy(self, task)`."""

    num_envs = 1
    resumes = False  # a running loop cannot be saved

    def __init__(self, spec: Spec) -> None:
        name = type(self).__name__
        if type(self).train is Script.train:
            raise UsageError(f"{name} needs train(self, env), which holds its loop.")
        if spec.num_envs != 1:
            raise UsageError(f"{name} is a Script, which has one environment. Remove its num_envs.")
        self.spec = spec
        self.__env = EndlessEnv(spec)

    def train(self, env: "EndlessEnv") -> None:
        """Learn on `env` until the harness ends the loop."""

    def act(self, observations: Array) -> Array:
        env = self.__endless()
        env.observation = observations[0]
        if env.loop is None:
            env.loop = greenlet(lambda: self.train(env))
        if env.action is None:
            env.loop.switch()
        if env.action is None:
            raise UsageError(
                f"{type(self).__name__}.train returned after {env.steps:,} steps, before the end "
                "of its life. Let its loop go on for ever: the harness ends it."
            )
        return env.action

    def observe(self, step: Step) -> None:
        env = self.__endless()
        if env.loop is None:
            raise UsageError(
                "A Script chooses its actions, so it cannot run on a prediction suite."
            )
        env.action = None
        env.loop.switch(step)

    def held_elsewhere(self) -> Iterator[Any]:
        """The local variables of its loop, where a script may keep its replay."""
        frame = getattr(self.__endless().loop, "gr_frame", None)
        while frame is not None:
            yield from list(frame.f_locals.values())
            frame = frame.f_back

    def end_life(self) -> None:
        """Unwind the loop from where it waits, so that its `finally` and `with` blocks close."""
        env = self.__endless()
        if env.loop:
            env.loop.throw(GreenletExit)

    def __endless(self) -> "EndlessEnv":
        try:
            return self.__env
        except AttributeError:
            name = type(self).__name__
            raise UsageError(f"{name}.__init__ must call super().__init__(spec).") from None


class EndlessEnv(gym.Env[Any, Any]):
    """All the tasks of a life, one after another. The harness seeds it, and starts its episodes."""

    def __init__(self, spec: Spec) -> None:
        self.observation_space, self.action_space = spec.observation_space, spec.action_space
        self.batch_shape = (1, *(spec.action_space.shape or ()))
        self.loop: greenlet | None = None
        self.observation: Any = None  # None from the end of an episode until the next one starts
        self.action: Array | None = None  # which waits for the harness to play it
        self.steps, self.needs_reset = 0, True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Inside an episode, this gives the present observation, and the episode goes on."""
        if self.observation is None:
            self._wait()
        self.needs_reset = False
        return self.observation.copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.needs_reset:
            raise gym.error.ResetNeeded("Call env.reset() first, and after each episode's end.")
        self.action = np.asarray(action).reshape(self.batch_shape)
        step: Step = self._wait()
        self.steps += 1
        terminated, truncated = step.terminated.item(), step.truncated.item()
        self.needs_reset = terminated or truncated
        self.observation = None if self.needs_reset else step.next_observations[0].copy()
        info = {key: values[0] for key, values in step.info.items()}
        return step.next_observations[0], step.rewards.item(), terminated, truncated, info

    def _wait(self) -> Any:
        """Let the harness go on, until it has an answer."""
        if self.loop is not getcurrent():
            raise UsageError(
                "A Script's env can be played only by train itself: not by a policy, a copy, "
                "another thread or another process, and not after the end of its life."
            )
        assert self.loop.parent is not None
        return self.loop.parent.switch()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"loop": None}
