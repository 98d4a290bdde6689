"""One mode of an Atari game, with the preprocessing of CompoNet and FAME."""

import functools
from collections import defaultdict
from typing import Any

import cv2
import gymnasium as gym
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

from crlbench import Array
from crlbench.core.suite import LIFE_LOST, RAW_REWARD

STACK, SIDE = 4, 84
# A step has this many parts. An observation is the maximum of the screens after the last two.
PARTS = 4
MAX_FRAMES = 108_000

# Loading a game costs as much as playing one, so a closed environment's emulator is used again.
_idle: defaultdict[str, list[ALEInterface]] = defaultdict(list)


def _load(game: str) -> ALEInterface:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    ale.setInt("random_seed", 0)
    ale.setInt("max_num_frames_per_episode", MAX_FRAMES)
    # `Atari` makes actions sticky itself, since the emulator's snapshots omit the held action.
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(str(roms.get_rom_path(game)))
    return ale


def _borrow(game: str) -> ALEInterface:
    return _idle[game].pop() if _idle[game] else _load(game)


@functools.cache
def _opening(game: str, mode: int) -> tuple[ALEState, Array]:
    """The state and the screen of a newly loaded game."""
    ale = _load(game)
    ale.setMode(mode)
    ale.reset_game()
    opening = ale.cloneState(include_rng=True), ale.getScreenRGB()
    _idle[game].append(ale)
    return opening


class Atari(gym.Env[Array, Any]):
    """An episode is a whole game, which succeeds once its raw score reaches `threshold`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}

    def __init__(
        self,
        game: str,
        mode: int,
        threshold: float,
        frames_per_step: int = 16,
        stickiness: float = 0.25,  # the chance that a frame repeats the last frame's action
        max_noops: int = 30,  # at the start of a game, each a quarter of a step
    ) -> None:
        if frames_per_step < PARTS or frames_per_step % PARTS:
            raise ValueError(f"frames_per_step must be 4, 8, 12, 16..., not {frames_per_step}")
        if not 0 <= stickiness < 1:
            raise ValueError(f"stickiness must be at least 0 and under 1, not {stickiness}")
        if max_noops < 0:
            raise ValueError(f"max_noops must be at least 0, not {max_noops}")
        self.game, self.mode, self.threshold = game, mode, threshold
        self.frames_per_step, self.stickiness = frames_per_step, stickiness
        self.max_noops = max_noops
        self.ale = _borrow(game)
        if mode not in (modes := self.ale.getAvailableModes()):
            raise ValueError(f"{game} has no mode {mode!r}, only {modes}")
        self.actions = self.ale.getMinimalActionSet()
        self.observation_space = gym.spaces.Box(0, 255, (STACK, SIDE, SIDE), np.uint8)
        self.action_space = gym.spaces.Discrete(len(self.actions))
        self.started = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None and self.started:
            self.ale.reset_game()
            screen = self.ale.getScreenRGB()
        else:
            state, screen = _opening(self.game, self.mode)
            self.ale.restoreState(state)
        self.started, self.held, self.score = True, Action.NOOP, 0
        if self.max_noops:
            noops = self.np_random.integers(1, self.max_noops + 1)
            for _ in range(noops * self.frames_per_step // PARTS):
                self.ale.act(Action.NOOP)
            screen = self.ale.getScreenRGB()
        if Action.FIRE in self.actions:
            screen = self._play(Action.FIRE)[1]
        self.stack = np.stack([_shrink(screen)] * STACK)
        return self.stack.copy(), self._info()

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        lives = self.ale.lives()
        points, screen = self._play(self.actions[action])
        self.score += points
        self.stack = np.concatenate([self.stack[1:], _shrink(screen)[None]])
        info = self._info() | {RAW_REWARD: points, LIFE_LOST: self.ale.lives() < lives}
        over = self.ale.game_over(with_truncation=False)
        return self.stack.copy(), float(np.sign(points)), over, self.ale.game_truncated(), info

    def _play(self, action: Action) -> tuple[int, Array]:
        """One step's points and screen. The emulator stands still once the game is over."""
        count, act = self.frames_per_step, self.ale.act
        # Once the new action has taken hold, repeating it changes nothing. So stickiness only
        # delays it, by a geometric number of frames.
        delay = self.np_random.geometric(1 - self.stickiness) - 1
        frames = ([self.held] * delay + [action] * count)[:count]
        self.held, last_part = frames[-1], count - count // PARTS
        points = sum(map(act, frames[:last_part]))
        earlier = self.ale.getScreenRGB()
        points += sum(map(act, frames[last_part:]))
        return points, np.maximum(earlier, self.ale.getScreenRGB(), out=earlier)

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def _info(self) -> dict[str, Any]:
        return {
            "success": self.score >= self.threshold,
            "lives": self.ale.lives(),
            "episode_frame_number": self.ale.getEpisodeFrameNumber(),
        }

    def close(self) -> None:
        if hasattr(self, "ale"):
            _idle[self.game].append(vars(self).pop("ale"))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"ale": self.ale.cloneState(include_rng=True)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, ale=_borrow(state["game"]))
        self.ale.restoreState(state["ale"])


def _shrink(screen: Array) -> Array:
    grey = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


gym.register("crlbench/Atari-v0", f"{__name__}:Atari", order_enforce=False)
