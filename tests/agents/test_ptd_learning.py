"""The PTD family through the real loop."""

import json
import subprocess
import sys

import polars as pl
import pytest

import crlbench
from crlbench import RunError, UsageError

AGENTS = ["ptd", "td-lambda", "etd", "etd-variable"]


@pytest.fixture
def run(tmp_path):
    def run(agent, suite, seeds=(1,), **settings):
        return crlbench.evaluate(
            agent, suite, seeds=seeds, settings=settings, out=tmp_path, quiet=True
        )

    return run


@pytest.fixture
def edited(tmp_path):
    def edited(name, *changes):
        text = crlbench.load_suite(name).path.read_text("utf-8")
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "copy.toml").write_text(text, "utf-8")
        return tmp_path / "copy.toml"

    return edited


def late(results):
    """The mean score over the last fifth of the bins."""
    return results.curves.filter(pl.col("bin") >= (pl.col("bin").max() + 1) * 0.8)["score"].mean()


@pytest.mark.parametrize("agent", AGENTS)
def test_each_learns_the_random_walk(run, agent):
    assert late(run(agent, "random-walk", range(1, 6))) < 0.35  # predicting zero has 0.55


@pytest.mark.parametrize("suite", ["y-chain", "elevator"])
def test_preferences_carry_values_across_a_corridor(run, suite):
    errors = {agent: late(run(agent, suite, (1, 2, 3))) for agent in AGENTS}
    assert 3 * max(errors["ptd"], errors["etd-variable"]) < min(errors["etd"], errors["td-lambda"])


@pytest.mark.parametrize("view", ["forward", "backward"])
def test_a_network_learns_a_hidden_grid(run, edited, view):
    suite = edited("hidden-grid-centre", ("size = 8", "size = 4"))
    errors = run("ptd", suite, view=view).curves["score"]
    assert errors[-5:].mean() < errors[0] / 10


@pytest.mark.parametrize("agent", ["ptd", "td-lambda"])
def test_the_actor_critic_balances_the_pole(run, agent):
    results = run(agent, "cartpole")
    assert results.curves["score"][0] < 50
    assert late(results) > 180


def test_a_copy_named_for_its_size_gets_that_sizes_step(run, edited):
    for length, step_size in (15, 1.8), (7, 3):
        changes = ('name = "y-chain"', f'name = "y-chain-{length}"'), ("h = 5", f"h = {length}")
        (row,) = run("etd", edited("y-chain", *changes)).runs.iter_rows(named=True)
        assert row["steps"] == 100 * (length + 1)
        assert json.loads(row["settings"])["learning_rate"] == step_size


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("agent", "suite", "settings"),
    [
        ("ptd", "random-walk", {"learning_rate": 50.0}),
        ("td-lambda", "y-chain", {"learning_rate": 5.0}),
        ("etd", "elevator", {"view": "forward", "learning_rate": 500.0}),
        ("etd-variable", "hidden-grid-random", {"learning_rate": 100.0}),
        ("ptd", "hidden-grid-centre", {"view": "backward", "learning_rate": 100.0}),
        ("td-lambda", "cartpole", {"learning_rate": 9.0}),
        ("ptd", "cartpole", {"actor_learning_rate": 1e15}),
    ],
)
def test_divergence_names_the_step_size(run, capfd, agent, suite, settings):
    with pytest.raises(RunError):
        run(agent, suite, **settings)
    name, value = list(settings.items())[-1]
    assert f"diverged; lower {name}={value}." in capfd.readouterr().err


@pytest.mark.parametrize(("agent", "suite"), [("etd", "cartpole"), ("ptd", "minatar")])
def test_a_control_suite_without_an_actor_critic_is_refused(run, agent, suite):
    with pytest.raises(UsageError, match="Agents that fit"):
        run(agent, suite)


def test_no_form_imports_torch_or_numba(tmp_path):
    code = (
        "import crlbench, sys\n"
        "for suite in 'y-chain', 'hidden-grid-centre', 'cartpole':\n"
        "    crlbench.evaluate('ptd', suite, budget='smoke', out=sys.argv[1], quiet=True)\n"
        "assert 'crlbench.agents.ptd' in sys.modules\n"
        "assert not {'torch', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
