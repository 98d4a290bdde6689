"""Suites of one's own, and what holds for every installed suite."""

import functools
import warnings
from pathlib import Path

import pytest
from gymnasium.utils.env_checker import check_env
from toys import Fixed, write_suite

import crlbench
from crlbench import UsageError
from crlbench.core.catalogue import agents_for
from crlbench.core.run import Run
from crlbench.jobs.planning import action_kind, make_entry
from crlbench.training.building import describe, make_env

LAKES = """\
name = "lakes"
version = 1
sequences = [["dry", "icy", "dry"]]

[tasks.dry]
env = "FrozenLake-v1"
kwargs = { is_slippery = false }

[tasks.icy]
env = "FrozenLake-v1"
kwargs = { is_slippery = true }

[evaluation]
episodes = 20
max_steps = 100

[budgets.quick]
steps_per_task = 5000
"""
INSTALLED = {suite.name: suite for suite in crlbench.list_suites()}


def lakes(text=LAKES):
    Path("lakes.toml").write_bytes(text.encode())
    return "lakes.toml"


def test_a_file_as_windows_saves_it_is_the_same_suite():
    clean = crlbench.load_suite(lakes()).fingerprint("quick")
    saved = "\ufeff# Zoë's lakes\r\n" + LAKES.replace("\n", " \r\n").rstrip()
    assert crlbench.load_suite(lakes(saved)).fingerprint("quick") == clean


def test_the_dqn_family_runs_on_it_and_the_board_names_calibrate(cli):
    out = cli("evaluate", "--agent", "packnet", "--suite", lakes(LAKES.replace("5000", "200")))
    assert "icy" in out and "crlbench calibrate --suite lakes.toml" in " ".join(out.split())


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("steps_per_task", "step_per_task", "'step_per_task'. Did you mean 'steps_per_task'"),
        ("[evaluation]", "[evaluations]", "'evaluations'. Did you mean 'evaluation'"),
        ('"icy", "dry"]', '"ice", "dry"]', "'ice'. Did you mean 'icy'"),
        ("5000", "0", "steps_per_task: Input should be greater"),
        ("5000", '"many"', "steps_per_task: Input should be a valid integer"),
        ("version = 1", "", "version: Field required"),
        ("version = 1", "version = ", "line 2"),
        ("FrozenLake-v1", "FrozenPond-v1", "'dry' cannot build the environment 'FrozenPond-v1'"),
        ("is_slippery = true", "is_slipery = true", "'icy' cannot build.*is_slipery"),
        (
            "is_slippery = true",
            'map_name = "8x8"',
            "'dry' and 'icy' must have the same observation",
        ),
        ("[budgets.quick]", "[budgets.long]", "budget of lakes: 'quick'. Choose from: long"),
        ("name =", "#" * 1_000_000 + "\nname =", "the limit is 1,000,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_suite_is_refused_by_name(old, new, said):
    with pytest.raises(UsageError, match=said):
        crlbench.evaluate("random", lakes(LAKES.replace(old, new)))
    assert not Path("results").exists()


def test_an_environment_can_lie_beside_the_suite():
    Path("elsewhere").mkdir()
    Path("elsewhere/her_envs.py").write_text(
        "import gymnasium, toys\ngymnasium.register('Hers-v0', toys.Levers)"
    )
    tasks = {name: {"env": "her_envs:Hers-v0"} for name in "ab"}
    path = write_suite(tasks=tasks).rename("elsewhere/levers.toml")
    assert len(crlbench.evaluate(Fixed, path, seeds=[1, 2], jobs=2).runs) == 2

    with Path("elsewhere/her_envs.py").open("a") as file:
        file.write("\ngymnasium.register('Hers-v0', toys.Levers, kwargs={'bonus': 1})")
    assert "Left out: 2 of your runs" in crlbench.leaderboard(path).render()
    assert set(crlbench.evaluate(Fixed, path).evaluations["score"]) == {4}


def test_tuple_observations_are_flattened():
    path = write_suite(steps=80, tasks={name: {"env": "Blackjack-v1"} for name in "ab"})
    assert crlbench.evaluate("finetune", path).runs["updates"][0] == 3 * 9


@pytest.mark.parametrize("name", INSTALLED)
def test_installed_environments_pass_gymnasiums_checker(name):
    suite = INSTALLED[name]
    assert suite.actions == action_kind(describe(suite))
    assert {"smoke", "quick", "paper"} <= suite.budgets.keys()
    for task in () if suite.vectorised else suite.tasks:  # the checker takes single environments
        with make_env(suite, task) as env, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of unbounded spaces
            check_env(env.unwrapped, skip_render_check=True)


@functools.cache
def as_agents_see_it(name):
    """Its environment, its observations, and the class that each listed agent has on it."""
    suite = INSTALLED[name]
    classes = [
        next((form.target for form in forms if form.fits(suite, suite.actions)), None)
        for agent, forms in crlbench.list_agents().items()
        if agent != "always-up"  # which is all that sets Freeway apart from SpaceInvaders
    ]
    space = describe(suite).observation_space
    return {task.env for task in suite.tasks.values()}, space, classes


@pytest.mark.parametrize("name", INSTALLED)
def test_every_agent_listed_for_a_suite_runs_on_it(name):
    """Suites that run the same code, as cw10 and cw20 do, share the agents out between them.

    Each agent is still built on each suite, with that suite's presets.
    """
    agents = agents_for(INSTALLED[name], INSTALLED[name].actions)
    alike = [other for other in INSTALLED if as_agents_see_it(other) == as_agents_see_it(name)]
    common = [agent for agent in agents if agent != "always-up"]
    share = sorted({*common[alike.index(name) % len(common) :: len(alike)], *{*agents} - {*common}})
    suite = INSTALLED[name].with_sequences("smoke", [INSTALLED[name].sequences_at("smoke")[0][:2]])
    for agent in sorted({*agents} - {*share}):
        entry = make_entry(agent, suite, "smoke")
        entry.code.load()(Run(entry, 0, 1).spec(), **entry.settings)
    results = crlbench.evaluate(share, suite, budget="smoke", steps_per_task=80)
    board = crlbench.leaderboard(suite, budget="smoke", results=results)
    assert sorted(row.fact("agent") for row in board.rows) == share != []
