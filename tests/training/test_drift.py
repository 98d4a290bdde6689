import pickle

import gymnasium as gym
import numpy as np
import pytest
from toys import Fixed, live, spy, write_suite

import crlbench
from crlbench import UsageError
from crlbench.core.run import Run
from crlbench.jobs.planning import make_entry
from crlbench.training.loop import Life


def drifting(values=(10, 50), **changes):
    """Lever 1 pays 1 and the bonus, which drifts."""
    tasks = {
        name: {"env": "toys:Levers-v0", "kwargs": {"pays": [0, 1]}, "attributes": {"bonus": value}}
        for name, value in zip("ab", values, strict=True)
    }
    declared = {"tasks": tasks, "drift": ["bonus"], "sequences": [list("abba")], "steps": 8}
    return write_suite(**declared | changes)


def bonuses(life):
    return np.array([step.rewards for step in life.agent.steps]) - 1


@pytest.mark.parametrize("switch", ["cut", "in-place"])
def test_it_moves_in_a_line_and_evaluation_sees_where_it_stands(switch):
    life = live(spy(), drifting(switch=switch))
    up = [15, 20, 25, 30, 35, 40, 45, 50]
    assert bonuses(life)[:, 0].tolist() == [10] * 8 + up + [50] * 8 + [60 - x for x in up]
    before = [x for x in life.recorder.tables["evaluations"] if x["stage"] == "before"]
    assert [x["score"] / 4 - 1 for x in before[::3]] == bonuses(life)[7::8, 0].tolist()


def test_all_parallel_environments_move_together():
    class Two(spy()):
        num_envs = 2

    assert bonuses(live(Two, drifting()))[4:8].tolist() == [[x, x] for x in (20, 30, 40, 50)]


def test_a_task_of_episodes_moves_between_them():
    path = drifting(budgets={"quick": {"steps_per_task": 100, "episodes_per_task": 2}})
    assert bonuses(live(spy(), path))[8:16, 0].tolist() == [30] * 4 + [50] * 4


def test_a_long_task_stays_within_a_thousandth_of_the_line():
    moved = bonuses(live(spy(), drifting(steps=2500, sequences=[list("ab")])))[2500:, 0]
    assert np.abs(moved - np.linspace(10, 50, 2501)[1:]).max() < 40 / 1000
    assert moved[-1] == 50


@pytest.mark.parametrize("switch", ["cut", "in-place"])
@pytest.mark.parametrize("pickles", [False, True])
def test_it_resumes_in_the_middle_of_a_drift(switch, pickles):
    path = drifting(switch=switch, pickles=pickles)
    life = Life(Run(make_entry(Fixed, crlbench.load_suite(path), "quick"), 0, 1), Fixed)
    while not life.finished:
        life.advance(10, steps=3)
        life.envs = pickle.loads(pickle.dumps(life.envs))
    assert life.recorder.tables == live(Fixed, path).recorder.tables


def test_cartpole_follows_a_drift_made_by_hand_with_what_depends_on_it():
    tasks = {
        name: {"env": "CartPole-v1", "attributes": {"gravity": gravity, "length": length}}
        for name, gravity, length in (("a", 9.8, 0.5), ("b", 39.8, 1.0))
    }
    life = live(spy(), drifting(tasks=tasks, drift=["gravity", "length"], steps=5))
    pole = gym.make("CartPole-v1").unwrapped
    pole.reset(seed=life.run.stream("training", 1))
    for t, step in enumerate(life.agent.steps[5:10], 1):
        pole.gravity, pole.length = 9.8 + 6 * t, 0.5 + 0.1 * t
        pole.polemass_length = pole.masspole * pole.length
        np.testing.assert_allclose(step.next_observations[0], pole.step(1)[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drift": ["gravity"]}, "gravity drifts, so tasks.a.attributes must give it a number"),
        ({"values": (1, "high")}, "tasks.b.attributes must give it a number"),
        ({"values": (1, True)}, "tasks.b.attributes must give it a number"),
        ({"values": (1, [1, 2])}, "the same shape"),
        ({"kind": "prediction", "score": "mse"}, "cannot drift"),
    ],
)
def test_what_cannot_drift_is_refused(changes, message):
    with pytest.raises(UsageError, match=message):
        crlbench.load_suite(drifting(**changes))
