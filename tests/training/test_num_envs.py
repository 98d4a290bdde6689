import numpy as np
import pytest
from toys import Fixed, live, spy, write_suite

import crlbench
from crlbench import UsageError
from crlbench.agents.methods import Finetune
from crlbench.jobs.planning import make_entry


class Wide(Fixed):
    def __init__(self, spec, num_envs=None):
        super().__init__(spec, 2)


@pytest.mark.parametrize("switch", ["cut", "in-place"])
def test_an_agent_gets_its_environments_and_no_more_steps(switch):
    class Four(spy("boundaries")):
        num_envs = 4

    agent = live(Four, write_suite(noise=1.0, switch=switch)).agent
    assert (agent.spec.num_envs, agent.spec.steps_per_task) == (4, 40)
    assert [call[-1] for call in agent.calls] == [0, 10, 10, 20, 20, 30]
    assert all(len(set(step.rewards)) == 4 for step in agent.steps)  # each has its own seed
    assert agent.steps[9].truncated.all() == (switch == "cut")


@pytest.mark.parametrize("vectorised", [False, True])
def test_it_shares_a_board_with_agents_that_have_the_suites_number(vectorised):
    tasks = {name: {"env": f"toys:{'Vector' * vectorised}Levers-v0"} for name in "ab"}
    sizes = {"quick": {"steps_per_task": 40, "num_envs": 2}}
    path = write_suite(tasks=tasks, budgets=sizes, vectorised=vectorised, kind="lifetime", bins=1)
    for count in None, 1, 5:
        crlbench.evaluate(Wide, path, settings={"num_envs": count}, name=f"with-{count}")
    results = crlbench.load_results("results")
    assert sorted(results.runs.select("num_envs", "steps").rows()) == [(1, 120), (2, 120), (5, 120)]
    assert results.runs["suite_hash"].n_unique() == 1
    assert set(results.curves.select("episodes", "score").rows()) == {(10, 8.0)}
    assert "with-5" in crlbench.leaderboard(path).render()


def test_bins_keep_the_suites_edges_when_they_fall_inside_a_step():
    curves = live(Wide, write_suite(), num_envs=5).recorder.tables["curves"][:5]
    assert [row["end"] for row in curves] == [8, 16, 24, 32, 40]
    assert [row["episodes"] for row in curves] == [0, 5, 0, 0, 5]  # at steps 20 and 40


@pytest.mark.parametrize(
    ("count", "sizes", "message"),
    [
        (9, {}, "does not divide the 40 steps of a task. Use 8 or 10."),
        (0, {}, "from 1 to 65,536"),
        ("4", {}, "whole number"),
        (2, {"episodes_per_task": 4}, "last a number of episodes"),
    ],
)
def test_a_number_that_would_change_the_budget_is_refused(count, sizes, message):
    path = write_suite(budgets={"quick": {"steps_per_task": 40} | sizes})
    with pytest.raises(UsageError, match=message):
        crlbench.evaluate(Wide, path, settings={"num_envs": count})


def test_it_can_be_checked_with_a_number_that_suits_only_a_longer_budget():
    report = crlbench.check(Wide, write_suite(), settings={"num_envs": 125})
    assert not report.findings and len(report.passed) == 6


def test_a_method_that_asks_is_not_ignored():
    class Many(Finetune):
        num_envs = 4

    with pytest.raises(UsageError, match="one environment a run, not 4"):
        crlbench.evaluate(Many, write_suite())


def test_pqn_has_sixteen_on_minatar_and_keeps_its_identity_elsewhere():
    suite = crlbench.load_suite("minatar").with_sequences("smoke", [["breakout"]])
    (run,) = crlbench.evaluate("pqn", suite, budget="smoke").runs.iter_rows(named=True)
    assert (run["num_envs"], run["steps"]) == (16, run["task_length"])
    assert run["updates"] == 2 * np.floor(run["steps"] / 32)
    assert "num_envs" not in make_entry("pqn", crlbench.load_suite("forage"), "quick").identifying
