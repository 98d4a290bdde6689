import numpy as np
import pytest
from toys import Averager, Levers, live, write_suite


def evaluations(which):
    rules = {"episodes": 2, "max_steps": 10, "tasks": which}
    tasks = {name: {"env": "toys:Levers-v0", "kwargs": {"noise": 1.0}} for name in "abc"}
    path = write_suite(sequences=[list("abac")], tasks=tasks, evaluation=rules)
    np.random.seed(0)  # from which the agent explores
    return live(Averager, path).recorder.tables


@pytest.mark.parametrize(
    ("which", "expected"),
    [("all", "abc abc abc abc"), ("seen", "a ab ab abc"), ("current", "a b a c")],
)
def test_fewer_tasks_are_evaluated_and_nothing_else_changes(which, expected):
    tables, full = evaluations(which), evaluations("all")
    wanted = [
        row
        for row in full["evaluations"]
        if row["stage"] == "before" or row["task"] in expected.split()[row["position"]]
    ]
    assert len(wanted) == 2 * (4 + len(expected.replace(" ", "")))
    assert tables == full | {"evaluations": wanted}


def test_a_long_life_holds_only_the_environments_in_use(monkeypatch):
    alive, most, reset = set(), [], Levers.reset

    def note(self, **options):
        alive.add(self)
        most.append(len(alive))
        return reset(self, **options)

    monkeypatch.setattr(Levers, "reset", note)
    monkeypatch.setattr(Levers, "close", lambda self: alive.discard(self))
    tasks = {str(i): {"env": "toys:Levers-v0"} for i in range(12)}
    rules = {"episodes": 2, "max_steps": 4, "tasks": "current"}
    life = live(Averager, write_suite(steps=5, sequences=[[*tasks]], tasks=tasks, evaluation=rules))
    assert len(life.recorder.tables["evaluations"]) == 12 * 2 * 2
    assert max(most) == 2 and not alive
