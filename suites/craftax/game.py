"""A batch of the craftax package's worlds. Importing this module is what loads jax."""

import functools
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from crlbench import Array

# If an agent has already imported jax, its configuration is left alone.
_ours_alone = "jax" not in sys.modules
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # it would take 75% of a GPU

import jax  # noqa: E402

if _ours_alone and not os.environ.get("JAX_PLATFORMS"):
    jax.config.update("jax_platforms", "cpu")
    os.environ.setdefault("PJRT_NPROC", "1")  # a run has one thread
if _ours_alone and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    jax.config.update("jax_compilation_cache_dir", str(_cache / "crlbench" / "jax"))

from craftax.craftax_env import make_craftax_env_from_name  # noqa: E402

# The package's automatic reset would build a spare world at every step, and lose an episode's
# last observation.
GAME = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)
RULES = GAME.default_params


@jax.jit
def _new_world(key: Any) -> tuple[Any, Any]:
    """A world is a game's state, and the key from which its future is drawn."""
    key, now = jax.random.split(key)
    observation, state = GAME.reset(now, RULES)
    return observation, (key, state)


@functools.partial(jax.jit, donate_argnums=0)
@jax.vmap
def _step(world: Any, action: Any) -> tuple[Any, ...]:
    key, now = jax.random.split(world[0])
    observation, state, reward, _, _ = GAME.step(now, world[1], action, RULES)
    # The package's `done` is true at its time limit too. Lava sets the health to zero.
    return (key, state), observation, reward, state.player_health <= 0, state.timestep


@functools.partial(jax.jit, donate_argnums=0)
def _replace(worlds: Any, row: Any, world: Any) -> Any:
    return jax.tree.map(lambda batch, one: batch.at[row].set(one), worlds, world)


class Worlds:
    """Each row of `keys` is two uint32s. Compiled code is shared by all batches of a size."""

    def start(self, keys: Array) -> Array:
        observations, worlds = zip(*map(_new_world, keys), strict=True)
        # Going through NumPy drops jax's weak types, which would cause a second compilation.
        self.worlds = jax.tree.map(lambda *leaves: jax.numpy.array(np.stack(leaves)), *worlds)
        return np.stack(observations)

    def step(self, actions: Array) -> tuple[Array, ...]:
        """The observations, rewards, deaths, and the episodes' lengths so far."""
        self.worlds, *outcome = _step(self.worlds, actions.astype(np.int32))
        return tuple(np.array(part) for part in outcome)

    def achievements(self) -> Array:
        return np.array(self.worlds[1].achievements)

    def restart(self, row: int, key: Array) -> Array:
        observation, world = _new_world(key)
        self.worlds = _replace(self.worlds, np.int32(row), world)
        return np.asarray(observation)
