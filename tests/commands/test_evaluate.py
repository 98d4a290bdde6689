import os
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from toys import Averager, Fixed, assert_same_tables, write_suite

import crlbench
from crlbench import RunError, UsageError


def stored(folder="results"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.parquet")}


def test_the_same_seed_repeats_exactly_whatever_jobs_is():
    path = write_suite(noise=1.0)
    alone, shared = (
        crlbench.evaluate(Averager, path, full=True, jobs=jobs, out=f"out{jobs}") for jobs in (1, 3)
    )
    assert len(alone.runs) == 6 and alone.runs["run_id"].equals(shared.runs["run_id"])
    assert_same_tables(alone, shared)


def test_every_run_has_one_thread(monkeypatch, request):
    class Threads(Fixed):
        def diagnostics(self):
            import threadpoolctl
            import torch

            pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            return {"threads": max(torch.get_num_threads(), *pools)}

    import threadpoolctl
    import torch

    for library in ("OMP", "OPENBLAS", "MKL"):
        monkeypatch.setenv(f"{library}_NUM_THREADS", "2")
    request.addfinalizer(threadpoolctl.threadpool_limits(2).restore_original_limits)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)
    for jobs in (1, 2):
        results = crlbench.evaluate(Threads, write_suite(), seeds=[1, 2], jobs=jobs, out=f"o{jobs}")
        assert set(results.diagnostics["value"]) == {1}


def test_repeating_a_command_does_only_what_is_missing():
    path = write_suite()
    crlbench.evaluate(Fixed, path)
    before = stored()
    assert len(before) == 1
    assert len(crlbench.evaluate(Fixed, path, full=True).runs) == len(stored()) == 6
    assert before.items() <= stored().items()


def test_other_settings_or_another_suite_make_another_run():
    for settings, changes in ({}, {}), ({"lever": 1}, {}), ({}, {"noise": 1.0}), ({"lever": 0}, {}):
        crlbench.evaluate(Fixed, write_suite(**changes), settings=settings)
    assert crlbench.load_results("results").runs["entry_id"].n_unique() == len(stored()) == 3


def test_results_are_plain_parquet_with_the_promised_columns():
    crlbench.evaluate(Averager, write_suite(), settings={"rate": 0.25})
    assert pl.read_parquet(*stored())["format_version"].to_list() == [1]
    results = crlbench.load_results("results")
    facts = "agent suite suite_version budget sequence seed needs settings steps"
    assert results.runs.select(facts.split()).row(0) == (
        "Averager", "levers", 1, "quick", 0, 1, "boundaries", '{"epsilon": 0.3, "rate": 0.25}', 120,
    )  # fmt: skip
    for table, columns in {
        "curves": "run_id position task bin start end episodes score",
        "evaluations": "run_id position task stage episode score length",
        "distances": "run_id position kind value",
    }.items():
        assert getattr(results, table).columns == columns.split()


class Faulty(Fixed):
    """Goes wrong at its 50th step, but only in sequence 1, which has two positions."""

    needs = "task-id"

    def __init__(self, spec, fault="raise"):
        self.lever, self.fault, self.steps = 0, fault, 0
        self.doomed = spec.sequence_length == 2

    def act(self, observations):
        if not (self.doomed and self.steps == 50):
            return super().act(observations)
        if self.fault == "raise":
            raise KeyError("her bug")
        if self.fault == "exit":
            raise SystemExit(0)
        if self.fault == "die":
            os._exit(3)
        return {"nan": np.array([np.nan]), "range": np.array([3]), "shape": 1}[self.fault]

    def observe(self, step):
        self.steps += 1


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("raise", r"at step 50 \(position 1, a\).*in act.*KeyError: 'her bug'"),
        ("exit", "at step 50.*SystemExit"),
        ("nan", r"at step 50.*\[nan\]"),
        ("range", r"at step 50.*\[3\].*Discrete\(3\)"),
        ("shape", r"at step 50.*shape \(1,\)"),
        ("die", r"process died \(status 3\)"),
    ],
)
def test_a_faulty_agent_fails_its_run_and_the_others_go_on(fault, said, capsys):
    with pytest.raises(RunError, match="1 of 2 runs failed") as caught:
        crlbench.evaluate(
            Faulty,
            write_suite(),
            sequences=[1, 0],
            settings={"fault": fault},
            jobs=2 if fault == "die" else 1,
        )
    assert re.search(said, capsys.readouterr().err, re.DOTALL)
    assert caught.value.results.runs["sequence"].to_list() == [0]


def test_a_nan_continuous_action_fails_the_run(capsys):
    class Lost(Fixed):
        def act(self, observations):
            return np.full((len(observations), 1), np.nan)

    tasks = {name: {"env": "Pendulum-v1"} for name in "ab"}
    with pytest.raises(RunError):
        crlbench.evaluate(Lost, write_suite(tasks=tasks))
    assert "[[nan]]" in capsys.readouterr().err


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[40] ^= 1
    path.write_bytes(data)


def from_the_future(path):
    pl.read_parquet(path).with_columns(format_version=pl.lit(2, pl.Int64)).write_parquet(path)


def foreign(path):
    pl.DataFrame({"x": [1]}).write_parquet(path)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (truncate, "damaged"),
        (flip_a_bit, "damaged"),
        (foreign, "damaged"),
        (from_the_future, "format 2"),
    ],
)
def test_a_bad_result_file_is_named_and_never_overwritten(spoil, said):
    suite = write_suite()
    crlbench.evaluate(Fixed, suite)
    (path,) = stored()
    spoil(path)
    spoiled = stored()
    for use in (lambda: crlbench.evaluate(Fixed, suite), lambda: crlbench.leaderboard(suite)):
        with pytest.raises(UsageError, match=f"{re.escape(path.name)}.*{said}"):
            use()
    assert stored() == spoiled


def test_an_agent_that_cannot_be_pickled_still_runs_and_is_told(capsys):
    class Generating(Fixed):
        def __init__(self, spec):
            self.lever, self.numbers = 0, (n for n in range(3))

    assert crlbench.evaluate(Generating, write_suite()).runs["steps"][0] == 120
    assert capsys.readouterr().err.count("cannot resume") == 1


def test_what_an_agent_prints_stays_off_standard_output(capsys):
    class Chatty(Fixed):
        def observe(self, step):
            print("loss")

    crlbench.evaluate(Chatty, write_suite())
    out, err = capsys.readouterr()
    assert not out and err.count("loss") == 120
