"""Environments and agents small enough to work out by hand."""

import copy
from pathlib import Path

import gymnasium as gym
import numpy as np
import tomli_w
from polars.testing import assert_frame_equal

import crlbench
from crlbench.core.run import Run
from crlbench.jobs.planning import make_entry
from crlbench.scoring.constants import Constants, TaskConstants, save_constants
from crlbench.training.loop import Life

TABLES = ("curves", "evaluations", "distances", "diagnostics")


class Levers(gym.Env):
    """Each action pays its entry of `pays`, plus noise. The observation counts the steps."""

    def __init__(self, pays=(0, 1, 2), length=4, noise=0.0, bonus=0, data=None):
        self.pays, self.length, self.noise = pays, length, noise
        self.bonus = bonus + (int(Path(data).read_text()) if data else 0)
        self.observation_space = gym.spaces.Box(0, 1e6, (1,), np.float32)
        self.action_space = gym.spaces.Discrete(len(pays))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = np.zeros(1, np.float32)
        return self.count, {}

    def step(self, action):
        self.count += 1  # in place, as careless environments do
        reward = self.pays[action] + self.bonus + self.noise * self.draw()
        return self.count, reward, self.count[0] == self.length, False, {"secret": 1, "hint": 2}

    def draw(self):
        return self.np_random.normal()

    def switch(self, pays, **unchanged):
        self.pays = pays


class Arcade(Levers):
    """Clips its rewards, and takes a life at step 2. A first step that pays 2 is a success."""

    def step(self, action):
        seen, pay, ended, cut, info = super().step(action)
        info |= {"crlbench/raw_reward": pay, "crlbench/life_lost": seen[0] == 2}
        info |= {"success": seen[0] == 1 and pay == 2, "rich": pay > 0, "done": ended}
        return seen, np.sign(pay), ended, cut, info


class Amnesiac(Levers):
    """Pickles as MuJoCo's and ALE's environments do: it comes back new."""

    def __reduce__(self):
        return Amnesiac, (self.pays, self.length, self.noise)


class Unseeded(Levers):
    """Its observations have noise that no seed repeats. Its rewards do repeat."""

    def step(self, action):
        seen, *rest = super().step(action)
        return seen + np.random.default_rng().random(), *rest


def unseeded(**changes):
    tasks = {name: {"env": "toys:Unseeded-v0", "kwargs": {"noise": 1.0}} for name in "ab"}
    return write_suite(tasks=tasks, **changes)


def vector_levers(num_envs, **kwargs):
    makers = [lambda: Levers(**kwargs)] * num_envs
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)


def digest_of(path):
    return path.read_text()


class Cue(gym.Env):
    """Shows one of three cues, and pays 1 for the action that this task gives to it.

    The two tasks have different cues, so that one policy can master both.
    """

    SPACES = {
        "bits": gym.spaces.Box(0, 1, (4, 4, 2), bool),
        "discrete": gym.spaces.Discrete(6),
        "vector": gym.spaces.Box(-1, 1, (6,), np.float32),
        "pixels": gym.spaces.Box(0, 255, (36, 36, 3), np.uint8),
        "planes": gym.spaces.Box(0, 255, (3, 12, 12), np.uint8),
    }

    def __init__(self, task=0, look="bits"):
        self.task, self.look = task, look
        self.observation_space, self.action_space = self.SPACES[look], gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        return self.picture(), {}

    def picture(self):
        which, space = 3 * self.task + self.cue, self.observation_space
        if self.look == "discrete":
            return which
        lit = np.random.default_rng(which).random(space.shape) < 0.4
        return (lit * (255 if space.dtype == np.uint8 else 1)).astype(space.dtype)

    def step(self, action):
        return self.picture(), float(action == (self.cue + self.task) % 3), True, False, {}


class Aim(gym.Env):
    """Pays minus the distance from the action to this task's mark. Its actions are not centred."""

    def __init__(self, task=0):
        self.seen, self.mark = np.eye(2, dtype=np.float32)[task], [1.5, 2.5][task]
        self.observation_space = gym.spaces.Box(0, 1, (2,))
        self.action_space = gym.spaces.Box(1, 3, (1,))

    def reset(self, *, seed=None, options=None):
        return self.seen, {}

    def step(self, action):
        return self.seen, -abs(action[0] - self.mark), True, False, {}


gym.register("Aim-v0", Aim)
gym.register("Levers-v0", Levers)
gym.register("Unseeded-v0", Unseeded, nondeterministic=True)
gym.register("Arcade-v0", Arcade)
gym.register("Amnesiac-v0", Amnesiac)
gym.register("VectorLevers-v0", vector_entry_point=vector_levers)
gym.register("Cue-v0", Cue)


def write_suite(name="levers", steps=40, noise=0.0, seeds=(1, 2, 3), **changes):
    """A suite in the working folder. Lever 2 is the best in task a, and lever 0 in task b."""
    declared = {
        "name": name,
        "version": 1,
        "sequences": [["a", "b", "a"], ["b", "a"]],
        "tasks": {
            "a": {"env": "toys:Levers-v0", "kwargs": {"pays": [0, 1, 2], "noise": noise}},
            "b": {"env": "toys:Levers-v0", "kwargs": {"pays": [3, 2, 0], "noise": noise}},
        },
        "evaluation": {"episodes": 3, "max_steps": 10},
        "bins": 5,
        "budgets": {"quick": {"steps_per_task": steps, "seeds": list(seeds)}},
    }
    path = Path(f"{name}.toml")
    path.write_text(tomli_w.dumps(declared | changes))
    return path


def cue_suite(look="bits", steps=600, sequence=("a", "b"), num_envs=1):
    tasks = {
        name: {"env": "toys:Cue-v0", "kwargs": {"task": task, "look": look}}
        for task, name in enumerate("ab")
    }
    return write_suite(
        "cues",
        sequences=[list(sequence)],
        tasks=tasks,
        evaluation={"episodes": 20, "max_steps": 1},
        budgets={"quick": {"steps_per_task": steps, "num_envs": num_envs}},
    )


def aim_suite(steps=400, sequence="ab"):
    tasks = {name: {"env": "toys:Aim-v0", "kwargs": {"task": i}} for i, name in enumerate("ab")}
    rules = {"episodes": 1, "max_steps": 1}
    return write_suite("aims", steps, sequences=[list(sequence)], tasks=tasks, evaluation=rules)


def give_constants(path):
    """Round constants for the levers, so that scores can be worked out by hand."""
    suite = crlbench.load_suite(path)
    tasks = {
        "a": TaskConstants(
            floor=4, training_floor=4, reference=8, spread=2, auc_reset=6, ceiling=8
        ),
        "b": TaskConstants(
            floor=4, training_floor=4, reference=12, spread=4, auc_reset=8, ceiling=12
        ),
    }
    stamp = {"suite_version": 1, "suite_hash": suite.fingerprint("quick"), "seeds": []}
    save_constants(suite, "quick", Constants(tasks=tasks, **stamp))
    return path


class Fixed:
    """Always pulls one lever."""

    def __init__(self, spec, lever=0):
        self.lever = lever

    def act(self, observations):
        return np.full(len(observations), self.lever)

    def observe(self, step):
        pass

    def policy(self, task):
        return lambda observations, rng: self.act(observations)


class Averager:
    """Tracks each lever's pay, and explores with NumPy's global generator."""

    needs = "boundaries"

    def __init__(self, spec, rate=0.5, epsilon=0.3):
        self.values, self.rate, self.epsilon = np.zeros(spec.action_space.n), rate, epsilon

    def act(self, observations):
        if np.random.random() < self.epsilon:
            return np.random.randint(len(self.values), size=1)
        return np.array([self.values.argmax()])

    def observe(self, step):
        self.values[step.actions] += self.rate * (step.rewards - self.values[step.actions])

    def policy(self, task):
        return Table(self.values.copy())

    def diagnostics(self):
        return {"values": self.values, "best": int(self.values.argmax())}


class Table:
    def __init__(self, values):
        self.values = values

    def __call__(self, observations, rng):
        np.random.random()  # which must leave no trace
        return self.action_values(observations).argmax(1)

    def action_values(self, observations):
        return np.tile(self.values, (len(observations), 1))


def spy(told="nothing"):
    class Spy(Fixed):
        needs = told

        def __init__(self, spec):
            super().__init__(spec, 1)
            self.spec, self.calls, self.steps, self.copies, self.asked = spec, [], [], [], set()

        def observe(self, step):
            self.steps.append(step)
            self.copies.append(copy.deepcopy(step))

        def begin_task(self, task):
            self.calls.append(("begin", task, len(self.steps)))

        def end_task(self):
            self.calls.append(("end", len(self.steps)))

        def policy(self, task):
            self.asked.add(task)
            return super().policy(task)

    return Spy


def live(agent, path, **settings):
    entry = make_entry(agent, crlbench.load_suite(path), "quick", settings, device="cpu")
    life = Life(Run(entry, 0, 1), entry.code.load())
    while not life.finished:
        life.advance(10)
    return life


def assert_same_tables(a, b, tables=TABLES):
    """Whatever the entries are called."""
    for name in tables:
        first, second = (getattr(results, name).drop("run_id") for results in (a, b))
        assert_frame_equal(first, second, check_exact=True)
