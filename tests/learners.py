"""Small learners of each kind, fed with random steps."""

import gymnasium as gym
import numpy as np
import pytest

from crlbench import Spec, Step
from crlbench.agents.dqn import DQN
from crlbench.agents.methods.composition import on_learner
from crlbench.agents.ppo import PPO
from crlbench.agents.sac import SAC

BOX, THREE = gym.spaces.Box, gym.spaces.Discrete(3)
SMALL = {
    DQN: {"batch_size": 8, "update_every": 1, "target_every": 10, "filters": 16, "units": 32},
    SAC: {"batch_size": 8, "warm_up_steps": 8, "units": 16},
    PPO: {"rollout_length": 4, "epochs": 2, "minibatches": 2, "filters": 4, "units": 16},
}
WORLDS = {
    "compiled dqn": (DQN, BOX(0, 1, (4, 5, 3), bool), THREE, 1),
    "dqn": (DQN, BOX(-1, 1, (5,)), THREE, 1),
    "sac": (SAC, BOX(-1, 1, (5,)), BOX(-1, 1, (2,)), 1),
    "ppo on frames": (PPO, BOX(0, 255, (2, 6, 7), np.uint8), THREE, 2),
    "ppo": (PPO, BOX(-1, 1, (5,)), THREE, 2),
}
everywhere = pytest.mark.parametrize("world", WORLDS)


def born(world, *methods, **settings):
    learner, seen, acted, rows = WORLDS[world]
    spec = Spec(seen, acted, rows, steps_per_task=48, num_tasks=2)
    return (on_learner(learner, *methods) if methods else learner)(
        spec, **SMALL[learner] | settings
    )


def feed(agent, steps=24):
    """The actions are drawn here, so that agents which round differently live the same life."""
    spec, rng = agent.spec, np.random.default_rng(agent.steps)
    for space in spec.observation_space, spec.action_space:
        space.seed(agent.steps)
    for _ in range(steps):
        before, after, actions = (
            np.array([space.sample() for _ in range(spec.num_envs)])
            for space in (spec.observation_space, spec.observation_space, spec.action_space)
        )
        agent.act(before)
        ends = rng.random((2, spec.num_envs)) < 0.2
        agent.observe(Step(before, actions, rng.normal(size=spec.num_envs), after, *ends))
    return agent


def visit(agent, *tasks):
    for task in tasks:
        agent.begin_task(task)
        feed(agent, 48 // agent.spec.num_envs)
        agent.end_task()
    return agent


def assert_same_weights(a, b, atol=2e-5):
    np.testing.assert_allclose(a.online.weights(), b.online.weights(), atol=atol)


def parameters(network):
    return [weight.detach().clone() for weight in network.parameters()]
