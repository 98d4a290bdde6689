import re
import threading

import numpy as np
import pytest
from toys import Averager, Fixed, Table, write_suite

import crlbench
from crlbench.agents.dqn import PTDQN
from crlbench.commands.check import lives as checking


@pytest.fixture(autouse=True)
def shorter_lives(monkeypatch):
    monkeypatch.setattr(checking, "STEPS", 130)


def first_suite_of_each_form():
    cases = {}
    for suite in sorted(crlbench.list_suites(), key=lambda suite: suite.name != "minatar"):
        for name, forms in crlbench.list_agents().items():
            if form := next((form for form in forms if form.fits(suite, suite.actions)), None):
                cases.setdefault(form.target, (name, suite.name))
    # These are checked in the files of SAC and PPO, on environments that are quicker to build.
    elsewhere = r"\.(sac|ppo):|:Fame(KL|WD)$"
    return [case for target, case in cases.items() if not re.search(elsewhere, target)]


@pytest.mark.parametrize(("agent", "suite"), first_suite_of_each_form())
def test_every_reference_agent_passes(agent, suite, monkeypatch):
    monkeypatch.setattr(checking, "OnlyBetweenTasksError", ())  # they are saved inside tasks too
    report = crlbench.check(agent, suite)
    assert not report.findings and len(report.passed) == 6


def test_a_new_agent_passes(cli):
    cli("new-agent", "MyAgent")
    assert "No problems found." in cli("check", "--agent", "my_agent.py:MyAgent")


class NoTask(Fixed):
    def policy(self):
        pass


class Deaf(Fixed):
    def begin_task(self, task):
        pass


class Scalar(Fixed):
    def act(self, observations):
        return 0


class OneRow(Fixed):
    def policy(self, task):
        return lambda observations, rng: np.zeros(1, int)


class Squeezing(Fixed):
    def policy(self, task):
        return lambda observations, rng: np.zeros((len(observations), 1), int).squeeze()


class NoPolicy(Fixed):
    def policy(self, task):
        pass


class OnlySeenTasks(Fixed):
    needs = "task-id"

    def begin_task(self, task):
        self.seen = {task: 0}

    def policy(self, task):
        return super().policy(self.seen[task])


class Unseeded(Fixed):
    def act(self, observations):
        return np.random.default_rng().integers(3, size=len(observations))

    def policy(self, task):
        return Table(np.zeros(3))


class SharedGenerator(Fixed):
    def __init__(self, spec):
        self.rng = np.random.default_rng(spec.seed)

    def act(self, observations):
        return self.rng.integers(3, size=1)

    def policy(self, task):
        self.rng.random()
        return Table(np.zeros(3))


class Adapting(Table):
    def __call__(self, observations, rng):
        self.values += 0.01
        return super().__call__(observations, rng)


class LearningPolicy(Averager):
    def policy(self, task):
        return Adapting(self.values.copy())


class Locked(Fixed):
    def __init__(self, spec):
        self.lever, self.lock = 0, threading.Lock()


class Viewing(Averager):
    """Learns through a view of its values, which pickling cuts loose."""

    def __init__(self, spec):
        super().__init__(spec)
        self.view = self.values[:]

    def observe(self, step):
        self.view[step.actions] = step.rewards


class FirstBorn(Averager):
    """Only its very first life is different."""

    has_lived = False

    def end_task(self):
        self.values += [0, 0, 100 * (not FirstBorn.has_lived)]
        FirstBorn.has_lived = True


class LatePolicy(Averager):
    """Has no policy at the start of a task."""

    def begin_task(self, task):
        self.ready = []

    def diagnostics(self):
        self.ready.append(True)
        return {}

    def policy(self, task):
        return super().policy(self.ready[0])


class DeafPT(PTDQN):
    def end_task(self):
        pass


@pytest.mark.parametrize(
    ("agent", "problem", "fix"),
    [
        (NoTask, "wrong signature", "def policy(self, task)"),
        (Deaf, "never be called", "needs ="),
        (DeafPT, "end_task would never be called", "needs ="),
        (Scalar, "act gave an invalid action", "one action for each row"),
        (OneRow, "policy gave an invalid action", "one action for each row"),
        (Squeezing, "batch of 1", "squeeze"),
        (NoPolicy, "not callable", "must return a callable"),
        (OnlySeenTasks, "KeyError at test_check.py", "not been seen"),
        (Unseeded, "two different lives", "spec.seed"),
        (FirstBorn, "two different lives", "no state in the class"),
        (LatePolicy, "IndexError at test_check.py", "traceback"),
        (SharedGenerator, "disturbs training", "rng that it is given"),
        (LearningPolicy, "it learns", "Update nothing"),
        (Locked, "cannot be pickled", "__getstate__"),
        (Viewing, "behaves differently", "views"),
    ],
)
def test_each_fault_is_found_with_its_fix(agent, problem, fix):
    (finding,) = crlbench.check(agent, write_suite()).findings
    assert problem in finding.problem and fix in finding.fix


def test_a_sound_agent_lives_only_twice(monkeypatch):
    lives, life = [], checking.Life
    monkeypatch.setattr(checking, "Life", lambda *given: lives.append(1) or life(*given))
    assert len(crlbench.check(Averager, write_suite()).passed) == 6 and len(lives) == 2


def test_a_finding_fails_the_command(cli):
    out = cli("check", "--agent", f"{__file__}:Deaf", "--suite", write_suite(), status=1)
    assert "FAILED" in out and "fix" in out
