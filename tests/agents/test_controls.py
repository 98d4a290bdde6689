"""The controls: one that learns nothing, and one that shares nothing."""

import numpy as np
import pytest
from learners import SMALL, WORLDS, assert_same_weights, born, visit
from toys import write_suite

import crlbench
from crlbench import Spec, UsageError
from crlbench.agents import dqn, ppo, sac
from crlbench.agents.methods import Reset

pytestmark = pytest.mark.usefixtures("on_one_thread")


def final_scores(**settings):
    tasks = {
        "a": {"env": "toys:Levers-v0", "kwargs": {"pays": [0, 2, 3]}},
        "b": {"env": "toys:Levers-v0", "kwargs": {"pays": [3, 2, 0]}},
    }
    suite = write_suite(steps=48, tasks=tasks, sequences=[["a", "b"]])
    table = crlbench.evaluate("constant", suite, settings=settings, quiet=True).evaluations
    return dict(table.filter(position=1)["task", "score"].rows())


def test_constant_holds_the_action_that_is_best_over_all_tasks():
    assert final_scores() == {"a": 8, "b": 8}
    assert final_scores(action=2) == {"a": 12, "b": 0}
    with pytest.raises(UsageError, match="action must be under 3"):
        final_scores(action=3)


@pytest.mark.parametrize(("world", "family"), [("compiled dqn", dqn), ("sac", sac), ("ppo", ppo)])
def test_an_expert_lives_as_if_there_were_no_other_task(world, family):
    learner, *spaces = WORLDS[world]

    def experts(*tasks):
        agent = family.Experts(Spec(*spaces, steps_per_task=48, num_tasks=2), **SMALL[learner])
        for task in tasks:
            agent.steps = agent.experts[task].steps  # which seeds what it is fed
            agent.spec = agent.expert.spec
            visit(agent, task)
        return agent

    assert_same_weights(experts(0).experts[0], visit(born(world, Reset), 0), atol=0)
    between, alone = experts(0, 1, 0), experts(0, 0)
    assert_same_weights(between.experts[0], alone.experts[0], atol=0)
    assert between.updates > alone.updates
    seen = np.array([spaces[0].sample() for _ in range(5)])
    outputs = "action_values" if learner.name == "dqn" else "action_distribution"
    first, second, same = (
        getattr(agent.policy(task), outputs)(seen)
        for agent, task in [(between, 0), (between, 1), (alone, 0)]
    )
    assert np.array_equal(first, same)
    assert not np.array_equal(first, second)
