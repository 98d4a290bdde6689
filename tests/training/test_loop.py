import dataclasses
import random

import numpy as np
import pytest
import torch
from toys import Averager, Fixed, assert_same_tables, live, spy, write_suite

import crlbench


def test_an_agent_told_nothing_learns_nothing():
    agent = live(spy(), write_suite()).agent
    spec = agent.spec
    assert spec.steps_per_task is spec.episodes_per_task is None
    assert spec.num_tasks is spec.sequence_length is None
    assert not agent.calls and agent.asked == {None} and not spec.info
    assert not any(step.info for step in agent.steps)


def test_boundaries_do_not_name_the_task():
    agent = live(spy("boundaries"), write_suite(steps=10)).agent
    assert agent.spec.steps_per_task == 10
    assert agent.spec.num_tasks is agent.spec.sequence_length is None
    assert agent.calls == [
        call for k in (0, 10, 20) for call in (("begin", None, k), ("end", k + 10))
    ]
    assert agent.asked == {None}


def test_a_task_has_the_same_id_at_every_visit():
    agent = live(spy("task-id"), write_suite()).agent
    assert [call[1] for call in agent.calls if call[0] == "begin"] == [0, 1, 0]
    assert (agent.spec.num_tasks, agent.spec.sequence_length, agent.asked) == (2, 3, {0, 1})


def test_info_holds_only_what_the_suite_gives():
    agent = live(spy(), write_suite(info=["hint"])).agent
    assert {key: value.tolist() for key, value in agent.steps[0].info.items()} == {"hint": [2]}


def test_a_switch_cuts_the_episode_as_a_truncation_and_it_is_not_scored():
    life = live(spy(), write_suite(steps=10))
    steps = life.agent.steps
    assert [step.observations[0, 0] for step in steps[:11]] == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 0]
    assert [step.next_observations[0, 0] for step in steps[:10]] == [1, 2, 3, 4, 1, 2, 3, 4, 1, 2]
    assert [i for i, step in enumerate(steps[:10]) if step.terminated[0]] == [3, 7]
    assert [i for i, step in enumerate(steps) if step.truncated[0]] == [9, 19, 29]
    bins = [(row["start"], row["episodes"], row["score"]) for row in life.recorder.tables["curves"]]
    assert bins[:7] == [
        (0, 0, None), (2, 1, 4), (4, 0, None), (6, 1, 4), (8, 0, None), (10, 0, None), (12, 1, 8),
    ]  # fmt: skip


def test_arrays_are_never_overwritten():
    agent = live(spy(), write_suite(noise=1.0)).agent
    for step, kept in zip(agent.steps, agent.copies, strict=True):
        np.testing.assert_equal(dataclasses.astuple(step), dataclasses.astuple(kept))


def test_a_task_can_last_a_number_of_episodes():
    budgets = {"quick": {"steps_per_task": 1000, "episodes_per_task": 5}}
    life = live(spy("boundaries"), write_suite(budgets=budgets))
    assert (life.agent.spec.episodes_per_task, life.agent.spec.steps_per_task) == (5, None)
    assert life.steps == len(life.agent.steps) == 3 * 5 * 4
    assert [row["episodes"] for row in life.recorder.tables["curves"]] == [1] * 15


def test_an_evaluation_episode_at_the_step_limit_counts_as_it_stands():
    path = write_suite(evaluation={"episodes": 2, "max_steps": 3})
    rows = crlbench.evaluate(Fixed, path, settings={"lever": 1}).evaluations
    assert set(rows["task", "score", "length"].rows()) == {("a", 3, 3), ("b", 6, 3)}
    assert len(rows.filter(stage="after")) == 3 * 2 * 2
    assert rows.filter(stage="before", episode=0)["task"].to_list() == ["a", "b", "a"]


def test_own_scores_come_before_end_task_and_the_matrix_after():
    class Forgetful(Fixed):
        needs = "boundaries"

        def begin_task(self, task):
            self.lever = 2

        def end_task(self):
            self.lever = 1

    rows = crlbench.evaluate(Forgetful, write_suite()).evaluations.filter(task="a", position=0)
    assert set(rows["stage", "score"].rows()) == {("before", 8), ("after", 4)}


def test_a_policy_with_memory_is_reset_as_episodes_start():
    class Counter:
        def reset(self, rows):
            self.steps = np.where(rows, 0, getattr(self, "steps", 0))

        def __call__(self, observations, rng):
            assert (self.steps == observations[:, 0]).all()
            self.steps = self.steps + 1
            return np.full(len(observations), 2)

    class Remembering(Fixed):
        def policy(self, task):
            return Counter()

    rows = crlbench.evaluate(Remembering, write_suite()).evaluations
    assert set(rows.filter(task="a")["score"]) == {8}


class Gambler(Fixed):
    """Draws from all three global generators, in training and in evaluation."""

    def act(self, observations):
        draws = torch.randint(3, [len(observations)]).numpy() + random.randrange(3)
        return (draws + np.random.randint(3, size=len(observations))) % 3


@pytest.mark.parametrize("agent", [Gambler, Averager])
def test_evaluating_more_or_less_changes_nothing_in_training(agent):
    few, many = (
        crlbench.evaluate(agent, write_suite(noise=1.0, evaluation={"episodes": n, "max_steps": n}))
        for n in (1, 9)
    )
    assert len(many.evaluations) == 9 * len(few.evaluations)
    assert_same_tables(few, many, ["curves", "diagnostics"])


def test_a_run_leaves_the_callers_generators_alone():
    np.random.seed(5)
    crlbench.evaluate(Gambler, write_suite())
    assert np.random.random() == np.random.RandomState(5).random()


def test_evaluation_seeds_depend_on_the_run_and_never_on_the_agent():
    class Other(Fixed):
        needs = "task-id"

    path = write_suite(noise=1.0, sequences=[["a"], ["a"]])
    assert_same_tables(crlbench.evaluate(Fixed, path), crlbench.evaluate(Other, path))
    rows = crlbench.evaluate(Fixed, path, sequences=[0, 1], seeds=[1, 2])
    assert rows.evaluations.filter(stage="after")["score"].n_unique() == 4 * 3
    assert rows.curves["score"].n_unique() == 4 * 5
