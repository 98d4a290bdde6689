from pathlib import Path

import pytest
from toys import Averager, assert_same_tables, write_suite

import crlbench
from crlbench import RunError
from crlbench.jobs import execution

reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def scalars(reader):
    reader.Reload()
    tags = reader.Tags()["scalars"]
    return {tag: [(x.step, x.value) for x in reader.Scalars(tag)] for tag in tags}


def reader_of(root, **options):
    (folder,) = {file.parent for file in Path(root).rglob("events.out.tfevents.*")}
    return reading.EventAccumulator(str(folder), **options)


def test_the_events_are_the_runs_tables():
    path = write_suite(noise=1.0)
    results = crlbench.evaluate(Averager, path, tensorboard="tb")
    assert_same_tables(results, crlbench.evaluate(Averager, path, out="plain"))
    found = scalars(reader := reader_of("tb"))

    def same(tag, steps, values):
        assert [step for step, _ in found[tag]] == list(steps)
        assert [value for _, value in found[tag]] == pytest.approx(list(values), rel=1e-6)

    same("training/score", range(8, 121, 8), results.curves["score"])
    after = results.evaluations.filter(task="b", stage="after")["score"].to_numpy()
    same("evaluation/b", [40, 80, 120], after.reshape(3, 3).mean(1))
    same("distances/cf_q", [80, 120], results.distances.filter(kind="cf_q")["value"])
    values = results.diagnostics.filter(name="values", index=2)["value"]
    same("diagnostics/values/2", range(8, 121, 8), values)
    assert "averager" in reader.path and reader.path.endswith("sequence-0-seed-1")

    # A stored run gets the same events, and gets them once.
    crlbench.evaluate(Averager, path, tensorboard="later")
    files = list(Path("later").rglob("*"))
    crlbench.evaluate(Averager, path, tensorboard="later")
    assert scalars(reader_of("later")) == found and list(Path("later").rglob("*")) == files


def test_a_run_that_resumes_from_an_earlier_point_doubles_none(monkeypatch, capsys):
    class Talker(Averager):
        def diagnostics(self):
            return {"mood": "calm", "unknown": None}

    path, pass_on = write_suite(noise=1.0), execution._Attempt._pass_on

    def crash(self, life):  # after the events of the second task, and before its checkpoint
        pass_on(self, life)
        assert life.position < 2

    with monkeypatch.context() as patch, pytest.raises(RunError):
        patch.setattr(execution._Attempt, "_pass_on", crash)
        crlbench.evaluate(Talker, path, tensorboard="tb")
    watching = reader_of("tb")
    assert scalars(watching)["training/score"][-1][0] == 80
    crlbench.evaluate(Talker, path, tensorboard="tb")
    assert "resumes at position 1" in capsys.readouterr().err
    crlbench.evaluate(Talker, path, tensorboard="whole", out="whole-results")
    whole = scalars(reader_of("whole"))
    assert scalars(reader_of("tb", purge_orphaned_data=False)) == scalars(watching) == whole
    assert watching.Tensors("diagnostics/mood")[0].tensor_proto.string_val == [b"calm"]
