"""The stacked path that a GPU takes, here on the CPU too."""

import numpy as np
import pytest
import torch
from polars.testing import assert_frame_equal
from toys import TABLES, assert_same_tables, cue_suite

import crlbench
from crlbench import RunError, UsageError, cohorts, stopping
from crlbench.agents.dqn import DQN
from crlbench.errors import Stopped
from crlbench.execution import one_thread
from crlbench.executors import Placement
from crlbench.loop import Life
from crlbench.planning import make_entry
from crlbench.run import Run

FAMILY = [
    "reset",
    "finetune",
    "multihead",
    "largebuffer",
    "packnet",
    "pt-dqn",
    "fame",
    "fame-guided",
]
SMALL = {"filters": 16, "units": 32, "batch_size": 16, "update_every": 1, "learning_rate": 1e-5}
OWN = {
    "fame": {"meta_updates": 3, "meta_rate": 1e-5, "cloning_steps": 20},
    "fame-guided": {"meta_updates": 3, "meta_rate": 1e-5},
    "pt-dqn": {"period": 70, "permanent_rate": 1e-6},
    "largebuffer": {"replay_size": 100},  # so that the ring wraps
}
GPU = pytest.param(
    "cuda", id="gpu", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
)
MINATAR = crlbench.load_suite("minatar").with_sequences(
    "smoke", [["breakout", "freeway", "breakout"], ["space-invaders", "breakout", "breakout"]]
)


def lived(agent, pairs, device="cpu", cohort=None):
    suite, settings = MINATAR.with_steps("smoke", 90), SMALL | OWN.get(agent, {})
    entry = make_entry(
        agent, suite, "smoke", settings, device=device, where=Placement(cohort=cohort)
    )
    with one_thread():
        life = Life([Run(entry, *pair) for pair in pairs], entry.code.load())
        while not life.finished:
            life.advance(100)
    return life


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("agent", FAMILY)
def test_a_run_in_a_cohort_is_that_run_alone_on_the_compiled_kernel(agent, device):
    pairs = [(0, 1), (1, 1), (0, 2)]
    together = lived(agent, pairs, device, cohort=3)
    assert type(together.agent.replay).__name__ == "DeviceReplay"
    for row in (1, 2):
        alone = lived(agent, [pairs[row]])
        assert type(alone.agent.online).__name__ == "CompiledNetwork"
        assert together.agent.updates == alone.agent.updates > 100
        for table in ("curves", "evaluations", "diagnostics"):
            assert together.recorders[row].tables[table] == alone.recorders[0].tables[table]
        # A hundred updates move a weight by up to 1e-3.
        errors = np.abs(together.agent.online.weights()[row] - alone.agent.online.weights()[0])
        assert errors.mean() < 1e-7 and errors.max() < 3e-5


def evaluate(out="results", agent="finetune", **options):
    options = {"seeds": [1, 2, 3], "cohort": 3} | options
    return crlbench.evaluate(agent, cue_suite(steps=80), settings=SMALL, out=out, **options)


def test_a_diverging_run_fails_alone_and_leaves_its_neighbours_untouched(monkeypatch, capsys):
    healthy, remember = evaluate("healthy"), DQN.remember

    def poison(self, step):
        remember(self, step)
        if self.steps == 30:
            self.online.flat[1] = np.inf

    monkeypatch.setattr(DQN, "remember", poison)
    with pytest.raises(RunError, match="1 of 3 runs failed") as caught, np.errstate(all="ignore"):
        evaluate()
    assert "seed 2: failed at step 30: Q diverged" in capsys.readouterr().err
    assert_same_tables(caught.value.results, healthy.where(healthy.runs["seed"] != 2))
    assert [run.state for run in crlbench.status().runs] == ["done", "failed", "done"]


def test_a_cohort_resumes_as_it_was_whatever_size_is_asked_for(monkeypatch, capsys):
    whole, remember = evaluate("whole"), DQN.remember

    def interrupt(self, step):
        remember(self, step)
        if self.steps == 100:
            stopping.received.add(15)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(DQN, "remember", interrupt)
        evaluate(checkpoint_every=1e-6)
    assert_same_tables(evaluate(cohort=2), whole)
    assert "resumes at position 1, step 100" in capsys.readouterr().err


def test_the_command_gives_each_run_its_own_results_however_they_are_grouped(cli):
    alone, together = evaluate("alone", cohort=None), evaluate(cohort=2)
    assert alone.runs["run_id"].equals(together.runs["run_id"])
    for name in TABLES:
        assert_frame_equal(getattr(alone, name), getattr(together, name), rel_tol=1e-2)
    with pytest.raises(UsageError, match="random cannot form cohorts"):
        crlbench.evaluate("random", cue_suite(), cohort=2)


def test_cohorts_hold_runs_that_are_told_the_same_and_fit_the_free_memory(monkeypatch, tmp_path):
    suite, remote = crlbench.load_suite("minatar"), Placement("dask", address="unused")

    def sizes(agent, size):
        entry = make_entry(agent, suite, "paper", device="cuda", where=remote)
        runs = [Run(entry, *pair) for pair in suite.grid("paper")]
        size = size or cohorts.size_that_fits(runs[0], entry.code.load())
        return [len(cohort) for cohort in cohorts.form(runs, tmp_path, size)]

    assert sizes("fame", 32) == [30] and sizes("fame", 16) == [15, 15]
    assert sizes("packnet", 32) == [27, 3]  # sequence 1 has two games, not three
    monkeypatch.setattr(cohorts, "free_memory", lambda device: 2 * 10**9)
    assert sizes("reset", None) == [10] * 3 and sizes("largebuffer", None) == [6] * 5
