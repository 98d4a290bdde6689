"""The updates of PTD, TD(λ) and Emphatic TD, on transitions made by hand."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces

from crlbench import Spec, Step, UsageError
from crlbench.agents.ptd import ETD, PTD, ETDVariable, PTDActorCritic, TDLambda

METHODS = [PTD, TDLambda, ETD, ETDVariable]
VECTORS = spaces.Box(-9, 9, (3,), float)
KINDS = {
    "tabular": (spaces.Discrete(4), 0),
    "linear": (VECTORS, 0),
    "network": (VECTORS, 5),
    "network on states": (spaces.Discrete(4), 5),
}


def make(method, space, discount=0.9, **settings):
    return method(Spec(space, spaces.Discrete(2), discount=discount), **settings)


def episode(states, rewards, betas=None, end="terminated", actions=None):
    states, steps = np.array(states), []
    for t, reward in enumerate(rewards):
        last = t == len(rewards) - 1
        ends = [np.array([last and end == how]) for how in ("terminated", "truncated")]
        info = {} if betas is None else {"preference": np.array([betas[t]])}
        action, reward = np.array([actions[t] if actions else 0]), np.array([float(reward)])
        steps.append(Step(states[[t]], action, reward, states[[t + 1]], *ends, info))
    return steps


def random_episode(space, rng, length=12, end="terminated", preferences=True):
    discrete = isinstance(space, spaces.Discrete)
    states = rng.integers(4, size=length + 1) if discrete else rng.normal(size=(length + 1, 3))
    betas = rng.choice([0, 0.2, 0.7, 1], length) if preferences else None
    return episode(states, rng.normal(size=length), betas, end)


def live(agent, *episodes):
    for step in itertools.chain(*episodes):
        agent.observe(step)
    return agent


def frozen_moves(agent, steps):
    """The agent's update at each step, with α = 1 and its weights held still."""
    moves = []
    agent.move = moves.append
    live(agent, steps)
    return moves


@pytest.mark.parametrize("view", ["backward", "forward"])
@pytest.mark.parametrize(
    ("method", "settings", "emphases"),
    [
        (PTD, {}, [1, 0, 0.5]),
        (TDLambda, {}, [1, 1, 1]),
        (ETD, {"interest": 2}, [2, 2, 2.75]),  # F = 2, 3, 3.5
        (ETDVariable, {"interest": 2}, [2, 0, 1.25]),  # i = 2, 0, 1 and F = 2, 1, 1.5
    ],
)
def test_one_episode_worked_by_hand(method, settings, emphases, view):
    # With γ = 0.5, V = 0 and β = 1, 0, 0.5, a last reward of 8 makes G = 1, 2, 8.
    agent = make(method, spaces.Discrete(4), 0.5, learning_rate=0.1, view=view, **settings)
    live(agent, episode([0, 1, 2, 3], [0, 0, 8], [1, 0, 0.5]))
    assert agent.value.weights[:3] == pytest.approx(0.1 * np.array(emphases) * [1, 2, 8])


@pytest.mark.parametrize("view", ["backward", "forward"])
@pytest.mark.parametrize(("end", "learned"), [("terminated", 1), ("truncated", 1 + 0.9 * 10)])
def test_only_a_truncation_bootstraps(view, end, learned):
    agent = make(PTD, spaces.Discrete(2), learning_rate=1, view=view)
    agent.value.weights[1] = 10
    assert live(agent, episode([0, 1], [1], [1], end)).value.weights[0] == pytest.approx(learned)


@pytest.mark.parametrize("view", ["backward", "forward"])
@pytest.mark.parametrize("end", ["terminated", "truncated"])
@pytest.mark.parametrize("method", METHODS)
def test_only_weights_outlast_an_episode(method, end, view):
    rng = np.random.default_rng(0)
    first, second = (random_episode(VECTORS, rng, end=end, preferences=False) for _ in range(2))
    old = live(make(method, VECTORS, view=view), first)
    new = make(method, VECTORS, view=view)
    new.value.weights[:] = old.value.weights
    assert np.array_equal(live(old, second).value.weights, live(new, second).value.weights)


def test_full_preference_is_td_zero():
    rng, weights = np.random.default_rng(1), np.zeros(3)
    episodes = [random_episode(VECTORS, rng) for _ in range(5)]
    for step in itertools.chain(*episodes):
        x, onward = step.observations[0], step.next_observations[0] * ~step.terminated[0]
        weights += 0.1 * (step.rewards[0] + 0.9 * weights @ onward - weights @ x) * x
    agent = live(make(PTD, VECTORS, preference=1, learning_rate=0.1), *episodes)
    assert agent.value.weights == pytest.approx(weights, abs=1e-12)


@pytest.mark.parametrize("view", ["backward", "forward"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_preference_never_updates(kind, view):
    space, units = KINDS[kind]
    agent = make(PTD, space, preference=0, units=units, view=view)
    before = agent.value.weights.copy()
    live(agent, random_episode(space, np.random.default_rng(2)))
    assert np.array_equal(agent.value.weights, before)


@pytest.mark.parametrize("beta", [0.1, 0.4, 0.95])
def test_constant_preference_is_td_lambda_with_a_smaller_step(beta):
    rng, weights, alpha = np.random.default_rng(3), np.zeros(3), 0.1
    episodes = [random_episode(VECTORS, rng) for _ in range(5)]
    for steps in episodes:  # TD(λ) with accumulating traces, from the textbook
        trace = np.zeros(3)
        for step in steps:
            x, onward = step.observations[0], step.next_observations[0] * ~step.terminated[0]
            trace = 0.9 * (1 - beta) * trace + x
            error = step.rewards[0] + 0.9 * weights @ onward - weights @ x
            weights += alpha * beta * error * trace
    for method, step_size in (PTD, alpha), (TDLambda, alpha * beta):
        agent = live(make(method, VECTORS, preference=beta, learning_rate=step_size), *episodes)
        assert agent.value.weights == pytest.approx(weights, abs=1e-12)


@pytest.mark.parametrize("end", ["terminated", "truncated"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", METHODS)
def test_the_views_agree_while_weights_are_frozen(method, kind, end):
    (space, units), rng = KINDS[kind], np.random.default_rng(4)
    steps = random_episode(space, rng, end=end)
    agents = [make(method, space, units=units, view=view) for view in ("backward", "forward")]
    agents[0].value.weights[:] = agents[1].value.weights[:] = rng.normal(
        size=agents[0].parameter_count
    )
    backward, (forward,) = (frozen_moves(agent, steps) for agent in agents)
    assert np.abs(forward).max() > 0.01
    assert np.sum(backward, 0) == pytest.approx(forward, abs=1e-11)


def test_where_preferences_come_from():
    (given,), (absent,) = episode([0, 1], [0], [0.25]), episode([0, 1], [0])
    space = spaces.Discrete(2)
    assert make(PTD, space).beta(given) == 0.25
    assert make(PTD, space).beta(absent) == 0.5
    assert make(PTD, space, preference=0.75).beta(given) == 0.75
    assert make(PTD, space, min_preference=0.3).beta(given) == 0.3


@pytest.mark.parametrize("beta", [-0.1, 1.5, np.nan])
def test_a_preference_out_of_range_is_refused(beta):
    with pytest.raises(ValueError, match=f"preference of {beta}"):
        live(make(PTD, spaces.Discrete(2)), episode([0, 1], [0], [beta]))


def test_a_policy_does_not_follow_later_learning():
    agent = make(PTD, spaces.Discrete(2), learning_rate=1)
    policy = agent.policy(None)
    live(agent, episode([0, 1], [3], [1]))
    states = np.array([0])
    assert (policy.values(states), agent.policy(None).values(states)) == (0, 3)


@pytest.mark.parametrize("method", METHODS)
def test_an_image_has_a_length_of_at_most_one(method):
    white = np.full((2, 8, 8, 3), 255, np.uint8)
    agent = make(method, spaces.Box(0, 255, white.shape[1:], np.uint8), learning_rate=1)
    (move,) = frozen_moves(agent, episode(white, [1], [1]))
    assert np.linalg.norm(move) == pytest.approx(agent.emphasis(1))


def test_the_network_matches_autograd():
    import torch

    rng, value = np.random.default_rng(5), make(PTD, VECTORS, units=6).value
    x, scales = rng.normal(size=(20, 3)), rng.normal(size=20)
    w, b, u, c = layers = [torch.tensor(part, requires_grad=True) for part in value.layers()]
    values = torch.relu(torch.tensor(x) @ w + b) @ u + c
    (values @ torch.tensor(scales)).backward()
    expected = torch.cat([layer.grad.ravel() for layer in layers])
    assert value.values(x) == pytest.approx(values.detach().numpy(), abs=1e-12)
    assert value.gradient(x, scales) == pytest.approx(expected.numpy(), abs=1e-12)


def test_each_layer_starts_within_one_over_the_root_of_its_inputs():
    w, b, u, _ = make(PTD, spaces.Discrete(64), units=400).value.layers()
    assert [np.abs(part).max() for part in (w, b, u)] == pytest.approx(
        [1 / 8, 1 / 8, 1 / 20], rel=0.02
    )


# Stability. In the steady state, the expected update is b − Aw.


def key_matrix(transitions, visits, betas, emphases, discount, terms=None):
    """D·M·(I − γPΛ)⁻¹·(I − γP), or with the inverse's series cut after some terms."""
    identity, onward = np.eye(len(betas)), discount * transitions * (1 - betas)
    series = np.linalg.inv(identity - onward)
    if terms is not None:
        series = sum(np.linalg.matrix_power(onward, j) for j in range(terms))
    return np.diag(visits * emphases) @ series @ (identity - discount * transitions)


def random_chain(rng, states):
    transitions = rng.dirichlet(np.full(states, 0.3), states) * 0.999 + 0.001 / states
    visits = np.linalg.solve(np.eye(states) - transitions.T + 1, np.ones(states))
    return transitions, visits, 10 ** rng.uniform(-3, 0, states)


def expected_move(method, transitions, visits, betas, discount, features, weights, length):
    """The mean of the agent's own update at the last step of every path, without rewards."""
    space, mean = spaces.Box(-9, 9, features.shape[1:], float), 0
    for path in itertools.product(range(len(betas)), repeat=length + 1):
        path = np.array(path)
        agent = make(method, space, discount)
        agent.value.weights[:] = weights
        steps = episode(features[path], np.zeros(length), betas[path], end=None)
        chance = visits[path[0]] * transitions[path[:-1], path[1:]].prod()
        mean = mean + chance * frozen_moves(agent, steps)[-1]
    return mean


def test_the_key_matrix_of_ptd_is_positive_definite_and_that_of_td_is_not():
    rng, lowest = np.random.default_rng(6), {PTD: [], TDLambda: []}
    for _ in range(1000):
        transitions, visits, betas = random_chain(rng, rng.integers(2, 8))
        discount = rng.choice([0.5, 0.9, 0.99, 0.999])
        for method, emphases in (PTD, betas), (TDLambda, 1):
            key = key_matrix(transitions, visits, betas, emphases, discount)
            lowest[method].append(np.linalg.eigvalsh(key + key.T)[0])
    assert min(lowest[TDLambda]) < 0 < min(lowest[PTD])


@pytest.mark.parametrize("method", [PTD, TDLambda])
def test_the_key_matrix_is_the_agents_expected_update(method):
    rng = np.random.default_rng(7)
    chain, features, weights = random_chain(rng, 3), rng.normal(size=(3, 2)), rng.normal(size=2)
    key = key_matrix(*chain, chain[2] if method is PTD else 1, 0.9, terms=4)
    move = expected_move(method, *chain, 0.9, features, weights, length=4)
    assert move == pytest.approx(-features.T @ key @ features @ weights, abs=1e-12)


TWO_STATES = np.full((2, 2), 0.5), np.full(2, 0.5), np.array([0.01, 0.2])
PHI = np.array([[0.5], [1.0]])


@pytest.mark.parametrize(
    ("method", "emphases", "a"), [(TDLambda, 1, -0.0428916), (PTD, TWO_STATES[2], 0.0099715)]
)
def test_the_two_state_counterexample(method, emphases, a):
    def key(terms):
        return (PHI.T @ key_matrix(*TWO_STATES, emphases, 0.99, terms) @ PHI).item()

    assert key(None) == pytest.approx(a, abs=1e-6)
    # The agent's update, so many steps into an episode, is that many terms of the same series.
    for length in 1, 2, 8:
        move = expected_move(method, *TWO_STATES, 0.99, PHI, 1.0, length)
        assert move.item() == pytest.approx(-key(length), abs=1e-12)


@pytest.mark.parametrize(("method", "a"), [(TDLambda, -0.0429), (PTD, 0.00997)])
def test_on_the_counterexample_td_lambda_diverges_and_ptd_converges(method, a):
    # The true value is 0, and w follows exp(−αAt) as α → 0. TD(λ)'s rate is off by about 3α.
    alpha, length = 0.0005, 40_000
    path = np.random.default_rng(8).integers(2, size=length + 1)
    agent = make(method, spaces.Box(0, 1, (1,), float), 0.99, learning_rate=alpha)
    agent.value.weights[:] = 1
    live(agent, episode(PHI[path], np.zeros(length), TWO_STATES[2][path], end=None))
    assert np.log(agent.value.weights.item()) == pytest.approx(-alpha * a * length, rel=0.1)


# The actor-critic.

LINE = spaces.Box(-9, 9, (1,), float)


def test_an_actor_critic_episode_worked_by_hand():
    # x = (1, 2) and then (1, −1). With γ = 0.5 and V = 0, the errors are 2 and 2.
    agent = make(PTDActorCritic, LINE, 0.5, learning_rate=0.1, actor_learning_rate=0.01)
    live(agent, episode([[2.0], [-1.0], [0.0]], [1, 2], [1, 0], actions=[1, 0]))
    assert agent.critic.value.weights == pytest.approx([0.2, 0.4, 0.8])  # the first state's alone
    assert agent.actor.weights == pytest.approx([0, 0.03])  # 0.01·2·(½·(1, 2) − ½·(1, −1))
    assert agent.diagnostics() == {"mean_preference": 0.5}


def test_the_actor_draws_from_its_distribution():
    agent = make(PTDActorCritic, LINE)
    agent.actor.weights[:] = 0, np.log(3)
    policy, states = agent.policy(None), np.ones((4000, 1))
    assert policy.action_distribution(states[:1])[0] == pytest.approx([0.25, 0.75])
    assert policy(states, np.random.default_rng(9)).mean() == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    ("seen", "acted", "message"),
    [
        (spaces.Discrete(3), spaces.Discrete(2), "vectors"),
        (LINE, spaces.Discrete(3), "two actions"),
    ],
)
def test_the_actor_critic_refuses_other_spaces(seen, acted, message):
    with pytest.raises(UsageError, match=message):
        PTDActorCritic(Spec(seen, acted))
