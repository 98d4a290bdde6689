"""The PPO learner, against Stable-Baselines3 and hand-worked values."""

import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger
from toys import live, write_suite

from crlbench import Spec, Step, UsageError
from crlbench.agents.networks import Encoding
from crlbench.agents.ppo import PPO, Batch, Reset, network
from crlbench.agents.ppo.learner import advantages
from crlbench.agents.ppo.network import sample
from crlbench.agents.ppo.storage import Storage
from crlbench.core.suite_files import load_suite
from crlbench.jobs.planning import make_entry

VECTOR = gym.spaces.Box(-1, 1, (5,))
FRAMES = gym.spaces.Box(0, 255, (4, 44, 44), np.uint8)
ACTIONS = gym.spaces.Discrete(3)
pytestmark = pytest.mark.usefixtures("on_one_thread")


class Noise(gym.Env):
    """Random observations, rewards and endings of both kinds, all noted."""

    def __init__(self, space, seed):
        self.observation_space, self.action_space = space, ACTIONS
        self.rng, self.steps = np.random.default_rng(seed), []

    def look(self):
        space = self.observation_space
        self.latest = self.rng.uniform(space.low, space.high).astype(space.dtype)
        return self.latest

    def reset(self, *, seed=None, options=None):
        return self.look(), {}

    def step(self, action):
        before, reward, end = self.latest, self.rng.normal(), self.rng.integers(8)
        self.steps.append((before, action, reward, self.look(), end == 0, end == 1))
        return self.latest, reward, end == 0, end == 1, {}


def feed(agent, envs):
    """Let the agent live the steps that these environments noted."""
    for rows in zip(*(env.steps for env in envs), strict=True):
        step = Step(*map(np.array, zip(*rows, strict=True)))
        agent.act(step.observations)
        agent.observe(step)


def noise(space, steps, rows=2):
    envs = [Noise(space, seed) for seed in range(rows)]
    for env in envs:
        env.reset()
        for step in range(steps):
            env.step(step % 3)
    return envs


def weights_of(model):
    """Stable-Baselines3's weights, in our names and layouts."""
    policy = model.policy
    layers = {}
    if convolutions := getattr(policy.features_extractor, "cnn", None):
        layers |= {f"conv{i}": convolutions[2 * i] for i in range(3)}
        layers["dense"] = policy.features_extractor.linear[0]
    else:
        towers = {
            "actor": policy.mlp_extractor.policy_net,
            "critic": policy.mlp_extractor.value_net,
        }
        layers |= {f"{name}{i}": tower[2 * i] for name, tower in towers.items() for i in range(2)}
    layers |= {"logits": policy.action_net, "value": policy.value_net}
    named = {}
    for name, layer in layers.items():
        weight = layer.weight.detach()
        weight = weight.view(-1, 64, 2, 2) if name == "dense" else weight
        named[f"{name}.weight"] = (weight.movedim(1, -1) if weight.ndim == 4 else weight).numpy()
        named[f"{name}.bias"] = layer.bias.detach().numpy()
    return named


def assert_learns_as_stable_baselines_does(space, device):
    envs = [Noise(space, seed) for seed in range(2)]
    image = space is FRAMES
    model = stable_baselines3.PPO(
        "CnnPolicy" if image else "MlpPolicy",
        stable_baselines3.common.vec_env.DummyVecEnv([lambda env=env: env for env in envs]),
        learning_rate=3e-4,
        n_steps=20,
        batch_size=40,
        n_epochs=3,
        gamma=0.9,
        clip_range=0.002,
        ent_coef=0.1,
        vf_coef=0.25,  # its value loss has no ½
        policy_kwargs={"features_extractor_kwargs": {"features_dim": 64}} if image else {},
        device="cpu",
        seed=0,
    )
    model.set_logger(Logger(None, []))
    spec = Spec(space, ACTIONS, num_envs=2, discount=0.9, device=device)
    agent = PPO(
        spec,
        learning_rate=model.learning_rate,
        rollout_length=20,
        minibatches=1,
        epochs=3,
        clip=0.002,
        entropy_weight=0.1,
    )
    agent.online.load(start := agent.online.flatten(weights_of(model)))
    model.learn(2 * 40)
    feed(agent, envs)
    assert model.logger.name_to_value["train/clip_fraction"] > 0 and agent.updates == 6
    wanted = agent.online.flatten(weights_of(model)) - start
    error = agent.online.weights() - start - wanted
    assert np.linalg.norm(error) < 1e-3 * np.linalg.norm(wanted)


@pytest.mark.parametrize("space", [VECTOR, FRAMES], ids=["vector", "frames"])
def test_two_rollouts_move_the_weights_as_stable_baselines3_does(space, monkeypatch):
    monkeypatch.setattr(network, "LARGE", 10_000)  # the frames' dense layer, as at full size
    assert_learns_as_stable_baselines_does(space, "cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("space", [VECTOR, FRAMES], ids=["vector", "frames"])
def test_graphs_on_a_gpu_move_the_weights_as_stable_baselines3_does(space, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # the oracle is in float32
    assert_learns_as_stable_baselines_does(space, "cuda")


def test_the_loss_by_hand():
    agent = PPO(Spec(VECTOR, gym.spaces.Discrete(2)), clip=0.1, value_clip=0.1)
    new, old = torch.tensor([[0.75, 0.25], [0.4, 0.6]]), torch.full((2, 2), 0.5)
    batch = Batch(torch.tensor([0, 1]), old.log(), torch.zeros(2), torch.tensor([3.0, -1.0]))
    # Â = ±1/√2. ρ = 1.5 is clipped to 1.1; ρ = 1.2 is not, since that would flatter it.
    policy = -(1.1 - 1.2) / math.sqrt(2) / 2
    # R = 3 and −1. V = 1 is clipped to 0.1; V = 0.5 is not, for the same reason.
    value = (2.9**2 + 1.5**2) / 2 / 2
    entropy = -sum(p * math.log(p) for p in (0.75, 0.25, 0.4, 0.6)) / 2
    loss = agent.loss(new.log(), torch.tensor([1.0, 0.5]), batch)
    assert loss.item() == pytest.approx(policy + 0.5 * value - 0.01 * entropy)


def test_gae_with_lambda_1_is_the_discounted_return_less_the_value():
    rewards, values = np.array([[1.0], [2], [4], [8]]), np.array([[3.0], [5], [7], [9]])
    next_values, ended = np.array([[5.0], [0], [9], [6]]), np.array([[0], [1], [0], [0]], bool)
    returns = [1 + 2 / 2, 2, 4 + 8 / 2 + 6 / 4, 8 + 6 / 2]
    found = advantages(rewards, values, next_values, ended, discount=0.5, decay=1)
    assert (found + values).ravel().tolist() == returns


def test_the_ratio_is_1_before_a_rollouts_first_update_and_rollouts_join_up():
    class Watched(PPO):
        def learn(self, states, batch):
            seen.append(self.storage.restore(states))
            self.first = True
            super().learn(states, batch)

        def loss(self, logits, values, batch):
            same = torch.allclose(logits, batch.old_logits, atol=1e-6)
            assert same == self.first == torch.allclose(values, batch.old_values, atol=1e-5)
            self.first = False
            return super().loss(logits, values, batch)

    seen, envs = [], noise(FRAMES, 16)
    feed(Watched(Spec(FRAMES, ACTIONS, 2), rollout_length=8, epochs=1, filters=4), envs)
    assert np.array_equal(seen[1][:2], [env.steps[7][3] for env in envs])


def test_the_rate_falls_linearly_and_restarts_with_each_task():
    class Watched(Reset):
        def rate(self):
            rates.append(super().rate())
            return rates[-1]

    rates, spec = [], Spec(VECTOR, ACTIONS, 2, steps_per_task=32)
    agent = Watched(spec, learning_rate=0.5, rollout_length=4, epochs=1)
    for _ in range(2):
        agent.begin_task(None)
        feed(agent, noise(VECTOR, 16))
    assert rates == [0.5, 0.375, 0.25, 0.125] * 2


def test_the_paper_preset_is_the_papers_network_and_schedule():
    entry = make_entry("reset", load_suite("atari-spaceinvaders"), "paper", device="cpu")
    agent = Reset(entry.public, **entry.settings)
    assert agent.parameter_count == 1_687_719
    assert (agent.rollout_steps, agent.epochs, agent.minibatches) == (1024, 4, 4)
    for name, gain in ("towers.0.0.2", math.sqrt(2)), ("logits", 0.01), ("value", 1):
        rows = agent.network.get_parameter(f"{name}.weight").detach().flatten(1) / gain
        np.testing.assert_allclose(rows @ rows.T, np.eye(len(rows)), atol=1e-5)


def test_actions_are_drawn_from_the_softmax():
    actions = sample(np.log([[0.7, 0.2, 0.1]] * 20_000) + 3, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(actions) / 20_000, [0.7, 0.2, 0.1], atol=0.01)


def test_a_frame_is_stored_once_even_in_a_pickle():
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(2, 103, 44, 44), dtype=np.uint8)
    stacks = [frames[:, t : t + 4] for t in range(100)]
    stacks[50] = frames[:, [7, 7, 7, 7]]  # as at a reset
    storage = Storage(Encoding(FRAMES), rows=2)
    data = pickle.dumps(np.concatenate([storage.keep(stack) for stack in stacks]))
    assert len(data) < 1.1 * frames.nbytes
    assert np.array_equal(storage.restore(pickle.loads(data)), np.concatenate(stacks))


def test_it_solves_cartpole():
    budgets = {"quick": {"steps_per_task": 20_480, "num_envs": 8}}
    path = write_suite(
        sequences=[["a"]],
        tasks={"a": {"env": "CartPole-v1"}},
        evaluation={"episodes": 10, "max_steps": 500},
        budgets=budgets,
    )
    games = live("reset", path).recorder.tables["evaluations"]
    assert np.mean([game["score"] for game in games]) > 195  # random play scores 22


def test_divergence_names_the_rate():
    agent = PPO(Spec(VECTOR, ACTIONS, 2), learning_rate=1e30, rollout_length=4)
    with pytest.raises(FloatingPointError, match="lower learning_rate"):
        feed(agent, noise(VECTOR, 8))


def test_what_it_cannot_learn_from_is_refused():
    with pytest.raises(UsageError, match="discrete actions"):
        PPO(Spec(VECTOR, VECTOR))
    with pytest.raises(UsageError, match="Raise rollout_length"):
        PPO(Spec(VECTOR, ACTIONS), rollout_length=7)
