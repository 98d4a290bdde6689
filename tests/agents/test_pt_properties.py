"""What the theory of permanent and transient learning promises, on the real agents."""

import numpy as np
import pytest
from gymnasium import spaces

from crlbench import Spec, Step, load_suite
from crlbench.agents.pt.control import PTQ, QLearning
from crlbench.agents.pt.dopamine import DopaminePT, DopamineTD
from crlbench.agents.pt.prediction import PTTD, TD
from crlbench.agents.pt.successor import PTSF
from crlbench.training.building import describe, make_env
from crlbench.training.environments import Environments
from crlbench.training.evaluation import true_values


def steps(suite, task, count, seed=0):
    envs = Environments(load_suite(suite), [task], [seed])
    return [envs.step(envs.behaviour())[0] for _ in range(count)]


def build(cls, suite, **settings):
    return cls(describe(load_suite(suite)), **settings)


def feed(agent, transitions):
    for step in transitions:
        agent.observe(step)


def transition(state, reward, after, terminated=False, truncated=False, action=0):
    fields = state, action, float(reward), after, terminated, truncated
    return Step(*(np.array([field]) for field in fields))


def parts(agent):
    return agent.learner.permanent.weights, agent.learner.transient.weights


TABLE = Spec(spaces.Discrete(3), spaces.Discrete(2), discount=0.5)


def test_a_td_step_by_hand():
    agent = PTTD(TABLE, learning_rate=0.5)
    permanent, transient = parts(agent)
    permanent[:, 0], transient[:, 0] = [1, 4, 0], [1, 2, 0]
    agent.observe(transition(0, 3, 1, truncated=True))  # δ = 3 + 6/2 − 2
    agent.observe(transition(1, 2, 0, terminated=True))  # δ = 2 − 6
    assert transient[:, 0].tolist() == [3, 0, 0]
    assert permanent[:, 0].tolist() == [1, 4, 0]


def test_a_q_step_takes_the_maximum_of_the_sum():
    agent = PTQ(TABLE, learning_rate=0.5, permanent_rate=0.5)
    permanent, transient = parts(agent)
    permanent[1], transient[1] = [5, 0], [1, 4]
    agent.observe(transition(0, 1, 1, action=1))  # δ = 1 + 6/2
    assert transient[0].tolist() == [0, 2]
    agent.end_task()
    assert permanent.tolist() == [[0, 1], [5, 0], [0, 0]]
    assert not transient.any()


@pytest.mark.parametrize(
    ("split", "plain", "suite", "task"),
    [(PTTD, TD, "grid-prediction-linear", "top"), (PTQ, QLearning, "chain", "left")],
)
def test_with_p_frozen_the_sum_is_plain_td_started_from_p(split, plain, suite, task):
    ours, theirs = (build(cls, suite, learning_rate=0.1) for cls in (split, plain))
    permanent, transient = parts(ours)
    permanent[:] = np.random.default_rng(0).normal(size=permanent.shape)
    theirs.learner.transient.weights[:] = permanent
    for step in steps(suite, task, 300):
        ours.observe(step)
        theirs.observe(step)
        assert abs(permanent + transient - theirs.learner.transient.weights).max() < 1e-12
    assert abs(transient).max() > 0.1


@pytest.mark.parametrize(("rate", "decay"), [(0.05, 0.0), (0.3, 0.6), (1.0, 0.0)])
def test_m_visits_move_p_by_a_known_share_of_t(rate, decay):
    agent = build(PTTD, "grid-prediction", learning_rate=0.3, permanent_rate=rate, decay=decay)
    permanent, transient = parts(agent)
    permanent[:], transient[:] = np.random.default_rng(0).normal(size=(2, 25, 1))
    walk = steps("grid-prediction", "top", 60)
    feed(agent, walk)
    visits = np.bincount([step.observations[0] for step in walk], minlength=25)[:, None]
    old_p, old_t = permanent.copy(), transient.copy()
    agent.end_task()
    assert visits.max() > 2
    np.testing.assert_allclose(permanent, old_p + (1 - (1 - rate) ** visits) * old_t, atol=1e-12)
    np.testing.assert_allclose(transient, decay * old_t)
    if rate == 1:
        np.testing.assert_allclose((permanent + transient)[visits > 0], (old_p + old_t)[visits > 0])


def test_with_exact_transients_p_settles_on_the_mean_of_the_tasks():
    suite = load_suite("grid-prediction")
    truths = [true_values(suite, task) for task in suite.tasks]
    states, weights = truths[0].observations, truths[0].weights
    values = np.array([truth.values for truth in truths])
    agent = build(PTTD, "grid-prediction", permanent_rate=0.01)
    permanent, transient = parts(agent)
    history = []
    for exact in np.tile(values, (250, 1)):
        transient[states, 0] = exact - permanent[states, 0]
        agent.learner.fit_permanent(states, np.zeros_like(states), 0.01)
        history.append(permanent[states, 0])
    settled = np.mean(history[-4:], axis=0)
    np.testing.assert_allclose(settled, values.mean(0), atol=1e-4)

    def error(predictor):
        return ((predictor - values) ** 2 @ weights).mean() ** 0.5

    assert (error(settled), error(0)) == pytest.approx((0.1314, 0.2503), abs=1e-4)
    nudges = np.random.default_rng(0).normal(0, 0.01, (20, len(states)))
    assert all(error(settled + nudge) > error(settled) for nudge in nudges)


def settle(features, permanent_features, transient_features, tasks):
    """The agent's θ and each task's w at rest, beside the closed forms θ* and w*.

    A task is a ring of states, so D = I / n, and the mean over its states is an expected update.
    """
    n, discount = len(features), 0.5
    spec = Spec(spaces.Box(-9, 9, features.shape[1:]), spaces.Discrete(1), discount=discount)
    chosen = {"permanent_features": permanent_features, "transient_features": transient_features}
    phi, z = features[:, permanent_features], features[:, transient_features]

    def change(task, theta, w):
        """The mean change that one step makes to w, and that one visit makes to θ."""
        changes = []
        for state, (after, reward) in enumerate(zip(*task, strict=True)):
            agent = PTTD(spec, learning_rate=1, **chosen)
            permanent, transient = parts(agent)
            permanent[:, 0], transient[:, 0] = theta, w
            agent.learner.fit_permanent(features[[state]], np.zeros(1, int), 1)
            moved, permanent[:, 0] = permanent[:, 0] - theta, theta
            agent.observe(transition(features[state], reward, features[after]))
            changes.append(np.concatenate([moved, transient[:, 0] - w]))
        return np.mean(changes, axis=0)

    # The changes are affine in the weights, so one Newton step finds where they all vanish.
    def residual(x):
        theta, ws = x[: phi.shape[1]], x[phi.shape[1] :].reshape(len(tasks), -1)
        changes = np.array([change(task, theta, w) for task, w in zip(tasks, ws, strict=True)])
        return np.concatenate([changes[:, : len(theta)].mean(0), *changes[:, len(theta) :]])

    basis = np.eye(phi.shape[1] + len(tasks) * z.shape[1])
    at_zero = residual(0 * basis[0])
    jacobian = np.array([residual(x) - at_zero for x in basis]).T
    rest = np.linalg.solve(jacobian, -at_zero)

    us, hs = [], []
    for after, rewards in tasks:
        c = z.T @ (np.eye(n) - discount * np.eye(n)[after]) / n
        us.append(np.linalg.solve(c @ z, z.T @ rewards / n))
        hs.append(np.linalg.solve(c @ z, c @ phi))
    theta = np.linalg.solve(phi.T @ z @ np.mean(hs, 0), phi.T @ z @ np.mean(us, 0))
    closed = np.concatenate([theta, *(u - h @ theta for u, h in zip(us, hs, strict=True))])
    return rest, closed, jacobian


@pytest.mark.parametrize("seed", range(3))
def test_separate_features_have_the_closed_form_fixed_point(seed):
    rng = np.random.default_rng(seed)
    tasks = [(np.roll(np.arange(7), shift), rng.normal(size=7)) for shift in (1, 2, 3)]
    rest, closed, jacobian = settle(rng.normal(size=(7, 5)), [0, 1], [2, 3, 4], tasks)
    np.testing.assert_allclose(rest, closed, atol=1e-8)
    # It attracts when T is much faster than P.
    jacobian[:2] *= 1e-3
    assert np.linalg.eigvals(jacobian).real.max() < 0


def test_with_one_task_and_shared_features_t_ends_at_zero():
    rng = np.random.default_rng(0)
    task = np.roll(np.arange(7), 1), rng.normal(size=7)
    rest, closed, _ = settle(rng.normal(size=(7, 3)), [0, 1, 2], [0, 1, 2], [task])
    np.testing.assert_allclose(rest, closed, atol=1e-10)
    assert abs(rest[3:]).max() < 1e-10 < abs(rest[:3]).min()


def test_td_forgets_earlier_tasks_while_p_keeps_them():
    def lived(cls, first):
        agent = build(cls, "grid-prediction", learning_rate=0.3)
        feed(agent, steps("grid-prediction", first, 1000))
        return agent

    a, b, split = lived(TD, "top"), lived(TD, "bottom"), lived(PTTD, "top")
    split.end_task()
    kept, walk, gaps = parts(split)[0].copy(), steps("grid-prediction", "left", 6000, 1), []
    for start in range(0, 6000, 2000):
        gaps.append(abs(a.learner.transient.weights - b.learner.transient.weights).max())
        for agent in (a, b, split):
            feed(agent, walk[start : start + 2000])
        assert parts(split)[0].tobytes() == kept.tobytes()
    assert gaps[0] > 0.3 and gaps[1] < gaps[0] / 10 and gaps[2] < gaps[1] / 10
    assert kept.max() > 0.05


@pytest.mark.parametrize("schedule", [{}, {"period": 70, "decay": 0.6}])
def test_successor_features_dotted_with_the_rewards_are_pt_td(schedule):
    settings = {"learning_rate": 0.3, "permanent_rate": 0.1, **schedule}
    vector, scalar = (build(cls, "successor", **settings) for cls in (PTSF, PTTD))
    states = np.arange(225)
    for task in ("left", "up"):
        for step in steps("successor", task, 500):
            vector.observe(step)
            scalar.observe(step)
            ours, theirs = (agent.policy(None).values(states) for agent in (vector, scalar))
            assert abs(ours - theirs).max() < 1e-12
        vector.end_task()
        scalar.end_task()
    assert np.count_nonzero(parts(scalar)[0]) > 5


def test_exact_successor_features_satisfy_their_bellman_equation():
    env = make_env(load_suite("successor"), "up").unwrapped
    psi = env.mdp.successor_features(env.policy)
    np.testing.assert_allclose(psi, np.eye(226) + 0.95 * env.mdp.chain(env.policy) @ psi, atol=1e-9)
    values = psi @ env.agent_info["reward_weights"]
    np.testing.assert_allclose(values[:225], env.truth().values, atol=1e-9)


DECAYING = {"learning_rate": 0.15, "period": 1, "period_unit": "episodes", "decay": 0.97}


def errors_after(agent, trials):
    feed(agent, steps("dopamine", "track", 10) * trials)
    return np.array(agent.diagnostics()["TD_error"])


def test_decay_with_fixed_p_makes_a_geometric_ramp():
    errors = errors_after(build(DopaminePT, "dopamine", permanent_rate=0, **DECAYING), 300)
    c = 0.15 * 0.97 / 0.03
    expected = (0.97 * c / (1 + c)) ** np.arange(9, -1, -1) / (1 + c)
    np.testing.assert_allclose(errors, expected, atol=1e-9)


def test_the_exact_successor_representation_leaves_only_the_reward_response():
    agent = build(DopaminePT, "dopamine", permanent_rate=0, **DECAYING)
    mdp = make_env(load_suite("dopamine"), "track").unwrapped.mdp
    agent.successors[:10, :10] = mdp.successor_features(mdp.uniform_policy())[:10, :10]
    errors = errors_after(agent, 600)
    assert abs(errors[:9]).max() < 1e-6 and errors[9] == pytest.approx(0.17094, abs=1e-5)


def test_without_decay_there_is_no_ramp():
    assert abs(errors_after(build(DopamineTD, "dopamine", learning_rate=0.15), 200)).max() < 1e-3


@pytest.mark.parametrize("permanent_rate", [0, 0.002])
@pytest.mark.parametrize("successor_rate", [0, 0.003])
def test_the_dopamine_model_matches_a_direct_simulation(permanent_rate, successor_rate):
    identity, m = np.eye(11, 10), np.eye(11, 10)
    theta, w, errors = np.zeros((3, 10))
    for _ in range(50):
        for s in range(10):
            errors[s] = (s == 9) + (0.97 * m[s + 1] - m[s]) @ (theta + w)
            w += 0.15 * errors[s] * m[s]
        for s, target in enumerate(m[:10] @ (theta + w)):
            theta += permanent_rate * (target - m[s] @ theta) * m[s]
        w *= 0.97
        m[:10] += successor_rate * (identity[:10] + 0.97 * m[1:] - m[:10])
    rates = {"permanent_rate": permanent_rate, "successor_rate": successor_rate}
    found = errors_after(build(DopaminePT, "dopamine", **rates, **DECAYING), 50)
    np.testing.assert_allclose(found, errors, atol=1e-12)
    assert (np.diff(found) > 0).all()


@pytest.mark.parametrize(("unit", "expected"), [("steps", [2, 4, 6]), ("episodes", [5])])
def test_the_period_counts_in_its_unit(unit, expected):
    agent = PTTD(TABLE, learning_rate=0.5, permanent_rate=0.1, period=2, period_unit=unit)
    consolidated = []
    for count in range(1, 8):
        before = parts(agent)[0].copy()
        agent.observe(transition(0, 1, 1, terminated=count == 1, truncated=count == 5))
        consolidated += [count] * bool((parts(agent)[0] != before).any())
    assert consolidated == expected
