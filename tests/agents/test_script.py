import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toys import Averager, assert_same_tables, cue_suite, live, write_suite

import crlbench
from crlbench import RunError, UsageError
from crlbench.agents import Script
from crlbench.commands.check import lives as checking


class Loop(Script):
    """`Averager`, written as CleanRL writes its files: on a vector of one wrapped environment."""

    def train(self, env):
        envs = gym.vector.SyncVectorEnv(
            [lambda: gym.wrappers.RecordEpisodeStatistics(env)],
            autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
        )
        self.values = np.zeros(envs.single_action_space.n)
        envs.reset(seed=123)
        while True:
            explore = np.random.random() < 0.3
            actions = np.random.randint(3, size=1) if explore else self.values.argmax()[None]
            _, rewards, *_ = envs.step(actions)
            self.values[actions] += 0.5 * (rewards - self.values[actions])

    def policy(self, task):
        return lambda observations, rng: np.full(len(observations), self.values.argmax())


class Diary(Script):
    """Notes all that it sees, and resets after each third step whether or not it has to."""

    def train(self, env):
        self.seen = []
        try:
            while True:
                self.seen.append(int(env.reset()[0][0]))
                for _ in range(3):
                    after, reward, terminated, truncated, info = env.step(2)
                    self.seen.append((int(after[0]), reward, terminated, truncated, info))
                    if terminated or truncated:
                        break
        finally:
            Path("closed").touch()

    def policy(self, task):
        return lambda observations, rng: np.zeros(len(observations), int)


def test_a_cleanrl_loop_lives_the_same_life_as_the_agent_that_it_copies():
    path = write_suite(noise=1.0, steps=42)
    a, b = (crlbench.evaluate(agent, path, seeds=[1, 2]) for agent in (Loop, Averager))
    assert_same_tables(a, b, ["curves"])
    assert a.runs["steps"].to_list() == [126, 126]


def test_what_a_script_sees_of_episodes_and_boundaries():
    path = write_suite(steps=5, sequences=[["a", "b"]], info=["hint"])
    seen = live(Diary, path).agent.seen
    hint = {"hint": 2}
    task = [0, *((t, 2.0, False, False, hint) for t in (1, 2, 3)), 3, (4, 2.0, True, False, hint)]
    assert seen[:10] == [*task, 0, (1, 2.0, False, True, hint), 0, (1, 0.0, False, False, hint)]


def test_it_runs_on_one_environment_of_a_parallel_suite():
    path = write_suite(budgets={"quick": {"steps_per_task": 8, "num_envs": 4}})
    assert crlbench.evaluate(Loop, path).runs.select("num_envs", "steps").row(0) == (1, 24)


class Broken(Diary):
    def policy(self, task):
        raise KeyError("no policy")


@pytest.mark.parametrize("agent", [Diary, Broken])
def test_its_loop_is_unwound_however_the_run_ends(agent):
    threads = threading.active_count()
    with pytest.raises(RunError) if agent is Broken else np.errstate():
        crlbench.evaluate(agent, write_suite(), quiet=True)
    assert Path("closed").exists() and threading.active_count() <= threads


HEAD = """from crlbench.agents import Script
class Mine(Script):
    def policy(self, task):
        return lambda observations, rng: [0] * len(observations)
    def train(self, env):
        env.reset()
"""


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("env.step(0); 1 / 0", 'mine.py", line 7, in train\n    env.step(0); 1 / 0'),
        ("env.step(0); env.step(0)", "Mine.train returned after 2 steps, before the end"),
        ("while True: env.step(0)", "Call env.reset() first"),
        ("while True: env.step(7)", "are not all in Discrete(3)"),
        ("import copy; copy.deepcopy(env).step(0)", "can be played only by train itself"),
        ("pass\n    def __init__(self, spec): pass", "must call super().__init__(spec)"),
    ],
)
def test_a_mistake_in_a_script_is_named(rest, message, cli):
    Path("mine.py").write_text(f"{HEAD}        {rest}\n")
    assert message in cli("evaluate", "--agent", "mine.py:Mine", "--suite", write_suite(), status=1)


def test_a_script_without_a_loop_or_with_several_environments_is_refused():
    for changes, message in ({"train": Script.train}, "needs train"), ({"num_envs": 2}, "Remove"):
        with pytest.raises(UsageError, match=message):
            crlbench.evaluate(type("Mine", (Loop,), changes), write_suite())


def test_a_replay_in_a_local_variable_is_measured():
    class Hoarder(Loop):
        def train(self, env):
            replay = np.random.default_rng(0).bytes(100_000)  # noqa: F841
            super().train(env)

    assert 100_000 < crlbench.evaluate(Hoarder, write_suite()).runs["state_bytes"].item() < 120_000


def test_no_checkpoint_is_left_for_a_script_to_resume_from():
    class Crashes(Loop):
        def diagnostics(self):
            self.bins = getattr(self, "bins", 0) + 1
            return {"x": 1 / (self.bins - 12)}

    with pytest.raises(RunError):
        crlbench.evaluate(Crashes, write_suite(), checkpoint_every=1e-6)
    assert not list(Path("results").glob(".checkpoints/*"))


SB3 = """from crlbench.agents import Script
class Baseline(Script):
    def train(self, env):
        from stable_baselines3 import PPO
        self.model = PPO("MlpPolicy", env, seed=self.spec.seed, device="cpu", n_steps=32,
            batch_size=32, n_epochs=2, learning_rate=0.02, policy_kwargs={"net_arch": []})
        self.model.learn(10**12)
    def policy(self, task):
        return lambda observations, rng: self.model.predict(observations, deterministic=True)[0]
"""


def test_stable_baselines_learns_and_passes_the_check(monkeypatch):
    pytest.importorskip("stable_baselines3")
    Path("sb3.py").write_text(SB3)
    path = cue_suite("vector", steps=330, sequence="a")
    results = crlbench.evaluate("sb3.py:Baseline", path)
    assert results.evaluations["score"].mean() == 1
    assert results.runs["steps"].item() == 330 and results.runs["state_bytes"].item() > 0
    monkeypatch.setattr(checking, "STEPS", 20)
    report = crlbench.check("sb3.py:Baseline", path)
    assert not report.findings and len(report.passed) == 5
    assert "an interrupted run starts again" in str(report)
