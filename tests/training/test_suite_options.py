"""Parallel environments, in-place switches, success, achievements and data."""

import itertools
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from toys import Fixed, live, spy, unseeded, write_suite

import crlbench
from crlbench import UsageError
from crlbench.commands.calibrate import measure
from crlbench.scoring.constants import Constants, save_constants
from crlbench.training.environments import Environments


def tasks_of(env, **kwargs):
    return {
        "a": {"env": f"toys:{env}", "kwargs": {"pays": [0, 1, 2]} | kwargs},
        "b": {"env": f"toys:{env}", "kwargs": {"pays": [3, 2, 0]} | kwargs},
    }


def parallel(steps=24, **changes):
    return write_suite(budgets={"quick": {"steps_per_task": steps, "num_envs": 3}}, **changes)


def test_parallel_environments_share_the_budget_and_have_their_own_seeds():
    life = live(spy(), parallel(noise=1.0, bins=2))
    steps = life.agent.steps
    assert (life.agent.spec.num_envs, len(steps), life.steps) == (3, 3 * 8, 3 * 24)
    assert len(set(steps[0].rewards)) == 3
    curves = life.recorder.tables["curves"]
    assert [(row["start"], row["end"], row["episodes"]) for row in curves[:2]] == [
        (0, 12, 3),
        (12, 24, 3),
    ]


def test_another_task_length_is_rounded_up_to_whole_steps_of_all_the_environments():
    results = crlbench.evaluate(Fixed, path := parallel(), steps_per_task=10)
    assert results.runs["task_length", "steps"].row(0) == (12, 36)
    assert crlbench.leaderboard(path).rows[0].status == "unofficial"


def test_a_vector_environment_gives_what_separate_ones_do():
    vector = live(
        spy(), parallel(vectorised=True, tasks=tasks_of("VectorLevers-v0"), info=["hint"])
    )
    separate = live(spy(), parallel(info=["hint"]))
    assert repr(vector.agent.steps) == repr(separate.agent.steps)
    assert vector.recorder.tables == separate.recorder.tables


def test_an_in_place_switch_leaves_no_sign_but_the_rewards():
    life = live(spy(), write_suite(steps=10, switch="in-place"))
    steps = life.agent.steps
    assert not any(step.truncated[0] for step in steps)
    assert [step.observations[0, 0] for step in steps[8:13]] == [0, 1, 2, 3, 0]
    assert [step.rewards[0] for step in steps[8:13]] == [1, 1, 2, 2, 2]
    assert life.recorder.tables["curves"][5]["score"] == 6  # the episode that spans it


def test_reward_per_step_needs_no_episodes():
    rules = {"kind": "lifetime", "score": "reward-per-step", "evaluation": {"episodes": 0}}
    path = write_suite(tasks=tasks_of("Levers-v0", length=-1), switch="in-place", **rules)
    crlbench.evaluate(Fixed, path)
    assert crlbench.leaderboard(path).rows[0].mean("lifetime_score") == (0 + 3 + 0) / 3


def test_one_successful_step_makes_a_success_and_lives_and_clipping_hide_no_score():
    path = write_suite(steps=8, bins=2, score="success", tasks=tasks_of("Arcade-v0"))
    life = live(spy(), path)  # lever 1 pays 1 in a, and 2 in b: a success at b's first step only
    assert [step.rewards[0] for step in life.agent.steps[8:12]] == [1] * 4
    assert [step.terminated[0] for step in life.agent.steps[8:12]] == [False, True, False, True]
    tables = life.recorder.tables
    assert [(row["score"], row["return"]) for row in tables["curves"][1:3]] == [(0, 4), (1, 8)]
    played = {
        (row["task"], row["score"], row["return"], row["length"]) for row in tables["evaluations"]
    }
    assert played == {("a", 0, 4, 4), ("b", 1, 8, 4)}


class Learner(Fixed):
    """Succeeds in a from `after` steps into a task on, and never in b."""

    needs = "boundaries"

    def __init__(self, spec, after=0):
        self.after = after

    def begin_task(self, task):
        self.steps, self.lever = 0, 2 if self.after == 0 else 1

    def observe(self, step):
        self.steps += 1
        self.lever = 2 if self.steps >= self.after else 1


def test_success_has_continual_worlds_scores():
    path = write_suite(
        score="success", tasks=tasks_of("Arcade-v0"), sequences=[["a"]], seeds=[1, 2]
    )
    slow = crlbench.evaluate(Learner, path, settings={"after": 16}, name="slow", full=True)
    crlbench.evaluate(Learner, path, settings={"after": 8}, name="fast", full=True)
    board = crlbench.leaderboard(path)
    assert [board.find("fast").mean(key) for key in ("average_performance", "return:a")] == [1, 8]
    assert "crlbench calibrate" in " ".join(board.notes) and "Returns at the end" in board.render()

    suite = crlbench.load_suite(path)
    stamp = {"suite_version": 1, "suite_hash": suite.fingerprint("quick"), "seeds": []}
    measured = measure(["a"], suite, slow, slow, slow)
    save_constants(suite, "quick", Constants(tasks={"a": measured}, **stamp))
    fast, slow = map(crlbench.leaderboard(path).find, ["fast", "slow"])
    assert slow.mean("forward_transfer") == 0
    assert fast.mean("forward_transfer") == pytest.approx((0.8 - 0.6) / (1 - 0.6))
    assert fast.mean("auc_gain") == pytest.approx(0.2)


def test_with_success_performance_and_forgetting_add_up_to_the_end_of_task_success():
    class Last(Fixed):
        needs = "task-id"

        def begin_task(self, task):
            self.lever = [2, 1][task]  # each succeeds in that task alone

    rules = {"score": "success", "tasks": tasks_of("Arcade-v0"), "sequences": [["a", "b"]]}
    crlbench.evaluate(Last, path := write_suite(**rules))
    (row,) = crlbench.leaderboard(path).rows
    assert (row.mean("average_performance"), row.mean("forgetting")) == (0.5, 0.5)


def test_an_interval_of_a_success_rate_stays_between_0_and_1():
    class Lucky(Fixed):
        made = itertools.count()

        def __init__(self, spec):
            self.lever = 1 + next(self.made) % 2

    rules = {"score": "success", "tasks": tasks_of("Arcade-v0"), "sequences": [["a"]]}
    crlbench.evaluate(Lucky, path := write_suite(seeds=[1, 2], **rules), full=True)
    found = crlbench.leaderboard(path).rows[0].estimate("average_performance")
    assert (found.value, found.low, found.high) == (0.5, 0, 1)


def test_the_crafter_score_comes_from_rates_over_all_episodes():
    rules = {"kind": "lifetime", "achievements": ["rich", "done"], "evaluation": {"episodes": 0}}
    path = write_suite(tasks=tasks_of("Arcade-v0"), **rules)
    crlbench.evaluate(Fixed, path)  # lever 0 pays in b alone: one task of three
    board = crlbench.leaderboard(path)
    (row,) = board.rows
    assert (row.mean("rate:rich"), row.mean("rate:done")) == pytest.approx((100 / 3, 100))
    assert row.mean("crafter_score") == pytest.approx(math.sqrt((1 + 100 / 3) * 101) - 1)
    assert "Crafter" in board.render() and "rate:rich" in board.render("csv")


def test_a_run_seed_lasts_the_run_and_reaches_evaluation():
    path = write_suite(run_seed="bonus", steps=20)
    results = crlbench.evaluate(Fixed, path, seeds=[1, 2])
    for table in results.curves, results.evaluations:
        assert len(table.select("run_id", "task", "score").unique()) == 2 * 2
    assert set(results.curves["score"]) == set(results.evaluations["score"])
    assert results.curves["score"].n_unique() == 4


def test_a_budget_can_have_its_own_sequences():
    short = {"steps_per_task": 8, "sequences": [["b"]], "seeds": [1]}
    path = write_suite(budgets={"quick": short, "paper": {"steps_per_task": 8}})
    assert crlbench.evaluate(Fixed, path, full=True).runs["tasks"].to_list() == [["b"]]
    assert crlbench.leaderboard(path).rows[0].status == "complete"


def test_data_is_part_of_a_suites_identity():
    Path("pays.txt").write_text("7")
    path = write_suite(data={"digest": "toys:digest_of", "path": "pays.txt"})
    assert set(crlbench.evaluate(Fixed, path).curves.filter(task="a")["score"]) == {4 * 7}
    stale = crlbench.load_suite(path)
    Path("pays.txt").write_text("8")
    with pytest.raises(crlbench.RunError):
        crlbench.evaluate(Fixed, stale, seeds=[2])
    assert "Left out: 1 of your runs" in crlbench.leaderboard(path).render()
    with pytest.raises(UsageError, match="needs a suite that reads data"):
        crlbench.load_suite("minatar:pays.txt")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"switch": "in-place", "tasks": {x: {"env": "CartPole-v1"} for x in "ab"}}, "no switch"),
        ({"vectorised": True, "tasks": {x: {"env": "CartPole-v1"} for x in "ab"}}, "SAME_STEP"),
        ({"score": "reward-per-step", "kind": "lifetime"}, "evaluation.episodes = 0"),
        ({"score": "success"}, "no 'success' or 'is_success' in its step info"),
        ({"achievements": ["rich"]}, "no 'rich' in its step info"),
        ({"info": ["hnit"]}, "no 'hnit' in its step info"),
        ({"achievements": ["score"]}, "cannot be named 'score'"),
        ({"budgets": {"quick": {"steps_per_task": 10, "num_envs": 3}}}, "multiple of num_envs"),
        (
            {"extra": "moon", "tasks": {x: {"env": "no_such_package:Moon-v0"} for x in "ab"}},
            r'pip install "\.\[moon\]"',
        ),
    ],
)
def test_a_suite_that_cannot_work_is_refused_before_any_run(changes, said):
    with pytest.raises(UsageError, match=said):
        crlbench.evaluate(Fixed, write_suite(**changes))


def test_environments_that_pickle_wrongly_come_back_by_replay():
    suite = crlbench.load_suite(write_suite(tasks=tasks_of("Amnesiac-v0", noise=1.0)))
    envs, actions = Environments(suite, ["a", "b"], [1, 2]), np.array([1, 2])
    for _ in range(6):
        envs.step(actions)
    envs.switch(["b", "a"])
    envs.step(actions)
    copy = pickle.loads(pickle.dumps(envs))
    assert all(repr(copy.step(actions)) == repr(envs.step(actions)) for _ in range(6))


def test_a_replay_that_goes_another_way_is_noticed():
    envs = Environments(crlbench.load_suite(unseeded()), ["a"], [1])
    envs.step(np.array([1]))
    saved = pickle.dumps(envs)
    with pytest.raises(ValueError, match="another history"):
        pickle.loads(saved)
