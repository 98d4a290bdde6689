"""Other people's environments: the ordinary ones work, and the rest are refused by name."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from foreign import BOTH, Toy, scores, suite_of, toy
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, RecordEpisodeStatistics
from toys import Fixed, live, spy, write_suite

import crlbench
from crlbench import UsageError
from crlbench.jobs.planning import make_entry


def refusal(path):
    with pytest.raises(UsageError) as caught:
        crlbench.evaluate("random", path)
    assert not Path("results").exists()
    text = str(caught.value)
    assert "'Hers-v0'" in text and len(text) < 330
    return text


@BOTH
def test_a_raw_reward_counts_only_in_the_rows_and_steps_that_give_it(vectorised):
    def tell(self):
        return {"crlbench/raw_reward": 6.0} if self.t == self.lucky else {}

    def see(self):
        self.lucky = self.lucky if self.t else self.np_random.integers(1, 6)
        return np.zeros(2, np.float32)

    assert scores(live(Fixed, suite_of(toy(tell=tell, see=see), vectorised))) == {10}


@BOTH
def test_a_nested_info_is_no_obstacle_and_can_be_shown(vectorised):
    path = suite_of(lambda: RecordEpisodeStatistics(Toy()), vectorised, info=["episode"])
    life = live(spy(), path)
    assert scores(life) == {5}
    assert life.agent.steps[4].info["episode"][0]["r"] == 5


@BOTH
def test_an_info_key_is_zero_on_the_steps_that_lack_it(vectorised):
    env = toy(tell=lambda self: {"hint": np.array([3, 4])} if self.t == 2 else {})
    steps = live(spy(), suite_of(env, vectorised, info=["hint"])).agent.steps
    assert [step.info["hint"][0].tolist() for step in steps[:3]] == [[0, 0], [3, 4], [0, 0]]


@BOTH
@pytest.mark.parametrize("key", ["success", "is_success"])
def test_success_may_come_only_at_the_end(key, vectorised):
    env = toy(tell=lambda self: {key: True} if self.t == 5 else {})
    assert scores(live(Fixed, suite_of(env, vectorised, score="success"))) == {1}


def test_success_may_be_given_only_by_a_win_that_random_play_never_finds():
    def pay(self, action):
        self.streak = (self.streak if self.t > 1 else 0) + action
        return 0.0

    def tell(self):
        return {"is_success": True} if self.streak == 20 else {}

    rules = {"score": "success", "evaluation": {"episodes": 1}}
    path = suite_of(toy(pay=pay, tell=tell, length=20), **rules)
    assert [scores(live(Fixed, path, lever=lever)) for lever in (0, 1)] == [{0}, {1}]


@BOTH
def test_discrete_spaces_start_at_zero_for_the_agent(vectorised):
    env = toy(
        observation_space=spaces.Discrete(6, start=-2),
        action_space=spaces.Discrete(2, start=7),
        see=lambda self: self.t - 2,
        pay=lambda self, action: float(action),
    )
    life = live(spy(), suite_of(env, vectorised))
    assert life.agent.spec.action_space == spaces.Discrete(2) and scores(life) == {5 * 8}
    assert [step.next_observations[0] for step in life.agent.steps[:6]] == [1, 2, 3, 4, 5, 1]


@BOTH
def test_dict_and_tuple_observations_are_flattened(vectorised):
    inner = spaces.Tuple([spaces.Discrete(2, start=1), spaces.Box(0, 9, (1,))])
    env = toy(
        observation_space=spaces.Dict(a=inner, b=spaces.Box(0, 9, (1,))),
        see=lambda self: {"a": (2, np.array([7.0])), "b": np.array([self.t], np.float32)},
    )
    steps = live(spy(), suite_of(env, vectorised)).agent.steps
    assert steps[4].next_observations[0].tolist() == [0, 1, 7, 5]
    assert steps[5].observations[0].tolist() == [0, 1, 7, 0]


def test_a_reward_or_an_ending_may_be_an_array_of_one_value():
    def step(self, action):
        seen, _, ended, cut, info = Toy.step(self, action)
        return seen, np.array([2.0]), np.array([ended]), cut, info

    life = live(spy(), suite_of(toy(step=step)))
    assert scores(life) == {10}
    assert life.agent.steps[0].rewards.shape == life.agent.steps[0].terminated.shape == (1,)


@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
        spaces.MultiBinary(2),
        spaces.Box(0, 2, (2,), np.int32),
        spaces.Box(-np.inf, np.inf, (2,)),
    ],
    ids=str,
)
def test_random_plays_in_any_array_space(space):
    taken = set()
    env = toy(
        action_space=space,
        pay=lambda self, action: taken.add(tuple(action)) or float(action in space),
    )
    assert scores(live("random", suite_of(env))) == {5} and len(taken) >= 4


def test_an_agent_may_give_plain_integers_to_a_narrower_space():
    class Ones(Fixed):
        def act(self, observations):
            return np.ones((len(observations), 2), int)

    assert scores(live(Ones, suite_of(toy(action_space=spaces.Box(0, 2, (2,), np.int8))))) == {5}


def old_step(self, action):
    return self.see(), 1.0, False, {}


def bare_reset(self, seed=None, options=None):
    return Toy.reset(self)[0]


def own_generator(seed):
    def build(self):
        self.rng = np.random.default_rng(seed)

    return toy(__init__=build, pay=lambda self, action: self.rng.random())


BYTES = spaces.Box(0, 255, (2,), np.uint8)
FAULTS = {
    "old Gym's step": toy(step=old_step),
    "old Gym's step. Return": lambda: gym.wrappers.TimeLimit(toy(step=old_step)(), 9),
    "old Gym's reset": toy(reset=bare_reset),
    "old Gym's reset. Write": toy(reset=lambda self: np.zeros(2)),
    "return (observation, info)": lambda: gym.wrappers.FlattenObservation(
        toy(reset=lambda self, **_: np.zeros(3))()
    ),
    "of shape (3,)": toy(see=lambda self: np.zeros(3)),
    "of shape (1, 2)": toy(see=lambda self: np.zeros((1, 2) if self.t == 5 else 2)),
    "of type dict": toy(see=lambda self: {"x": 1}),
    "of type NoneType": toy(see=lambda self: None if self.t == 5 else np.zeros(2)),
    "0.1 that uint8": toy(observation_space=BYTES, see=lambda self: np.full(2, self.t / 10)),
    "300 that uint8": toy(observation_space=BYTES, see=lambda self: [0, 300]),
    "observation['x'] of type float64": toy(
        observation_space=spaces.Dict(x=BYTES), see=lambda self: {"x": np.full(2, 0.5)}
    ),
    "no observation['x']": toy(observation_space=spaces.Dict(x=BYTES), see=lambda self: {}),
    "observation of -1": toy(observation_space=spaces.Discrete(3), see=lambda self: -1),
    "NaN": toy(see=lambda self: np.array([0, np.nan if self.t == 3 else 0])),
    "the reward nan": toy(pay=lambda self, action: np.nan),
    "Make that one number": toy(pay=lambda self, action: np.ones(2)),
    "not a dict": toy(tell=lambda self: None),
    "not an array": toy(action_space=spaces.Dict(x=BYTES)),
    "played two ways": own_generator(None),
    "drew the same numbers": own_generator(0),
    "fails in reset: ZeroDivisionError": toy(see=lambda self: 1 / 0),
}


@pytest.mark.parametrize("said", FAULTS)
def test_a_faulty_environment_is_refused_before_training(said):
    assert said in refusal(suite_of(FAULTS[said]))


@pytest.mark.parametrize(
    "said", ["old Gym's step", "old Gym's reset. Write", "NaN", "played two ways"]
)
def test_a_faulty_vector_environment_is_refused_alike(said):
    assert said in refusal(suite_of(FAULTS[said], vectorised=True))


def test_a_wider_type_or_an_infinity_is_no_fault():
    for space, seen in (BYTES, [0.0, 255.0]), (Toy.observation_space, [1e30, np.inf]):
        env = toy(observation_space=space, see=lambda self, seen=seen: np.array(seen))
        assert live(spy(), suite_of(env)).agent.steps[0].observations.dtype == space.dtype


def test_a_nan_that_first_comes_in_mid_run_never_reaches_the_agent():
    env = toy(length=0, see=lambda self: np.full(2, np.nan if self.t == 90 else 0))
    path = suite_of(env, budgets={"quick": {"steps_per_task": 100}})
    make_entry(Fixed, crlbench.load_suite(path), "quick")
    for command in live, crlbench.check:
        with pytest.raises(UsageError, match=r"'Hers-v0' of task 'a' gave an observation with NaN"):
            command(Fixed, path)


def test_check_names_an_environment_that_strays_late():
    env = toy(length=0, pay=lambda self, action: (self.t > 90) * np.random.default_rng().random())
    (finding,) = crlbench.check(Fixed, suite_of(env)).findings
    assert "'Hers-v0' of task 'a' played two ways" in finding.problem


def test_an_environment_may_say_that_it_cannot_repeat():
    assert scores(live(Fixed, suite_of(own_generator(None), False, {"nondeterministic": True})))


class RunningNormaliser(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean += 0.1 * (observation - self.mean)
        return observation - self.mean


class NormalisePixels(gym.ObservationWrapper):
    def observation(self, observation):
        return observation / 255


@BOTH
@pytest.mark.parametrize("wrapper", [NormalizeObservation, NormalizeReward, RunningNormaliser])
def test_running_normalisers_are_refused_by_name(wrapper, vectorised):
    assert wrapper.__name__ in refusal(suite_of(lambda: wrapper(Toy()), vectorised))


@pytest.mark.parametrize("name", ["NormalizeObservation", "NormalizeReward"])
def test_vector_normalisers_are_refused_by_name(name):
    tasks = {"a": {"env": "Hers-v0", "wrappers": [f"gymnasium.wrappers.vector:{name}"]}}
    assert name in refusal(suite_of(Toy, True, tasks=tasks))


def test_normalisers_that_leave_the_score_true_are_kept():
    assert scores(live(Fixed, suite_of(lambda: NormalisePixels(Toy())))) == {5}
    raw = toy(tell=lambda self: {"crlbench/raw_reward": 1.0})
    assert scores(live(Fixed, suite_of(lambda: NormalizeReward(raw())))) == {5}
    unevaluated = {"kind": "lifetime", "evaluation": {"episodes": 0}}
    assert scores(live(Fixed, suite_of(lambda: NormalizeObservation(Toy()), **unevaluated))) == {5}


class Greedy(Toy):
    """Uses up the list that it is given."""

    def __init__(self, pays):
        self.switch(pays)

    def switch(self, pays):
        self.wage = pays.pop()

    def pay(self, action):
        return self.wage


@pytest.mark.parametrize("switch", ["cut", "in-place"])
def test_settings_and_kwargs_are_copied_for_each_use(switch):
    class Popping(Fixed):
        def __init__(self, spec, levers=[0, 1]):  # noqa: B006
            assert levers.pop() == 1
            super().__init__(spec)

    tasks = {"a": {"env": f"{__name__}:Greedy", "kwargs": {"pays": [1, 2]}}}
    path = write_suite(tasks=tasks, sequences=[["a"] * 3], switch=switch)
    results = crlbench.evaluate(Popping, path, seeds=[1, 2])
    assert set(results.evaluations["score"]) == set(results.curves["score"]) == {10}
    assert set(results.runs["settings"]) == {'{"levers": [0, 1]}'}


ONCE = {"evaluation": {"episodes": 1}, "budgets": {"quick": {"steps_per_task": 1}}}
Endless = toy(length=0)


def cut_at_1100(self, action):
    return *Endless.step(self, action)[:3], self.t == 1100, {}


@pytest.mark.parametrize(
    ("make", "registration", "score"),
    [
        (Endless, {"max_episode_steps": 1100}, 1100),
        (lambda: gym.wrappers.TimeLimit(Endless(), 1100), {}, 1100),
        (toy(length=0, max_steps=1100, step=cut_at_1100), {}, 1100),
        (Endless, {"max_episode_steps": 30}, 30),
        (Endless, {}, 1000),
    ],
)
def test_evaluation_lasts_to_the_environments_own_limit(make, registration, score):
    path = suite_of(make, False, registration, **ONCE)
    assert scores(live(Fixed, path)) == {None, score}
    # Only where 1,000 steps cut an episode short is it another suite than one with that limit.
    default = crlbench.load_suite(path).fingerprint("quick")
    path = suite_of(
        make, False, registration, **ONCE | {"evaluation": {"episodes": 1, "max_steps": 1000}}
    )
    assert (default == crlbench.load_suite(path).fingerprint("quick")) == (score <= 1000)
    assert scores(live(Fixed, path)) == {None, min(score, 1000)}


def test_a_long_episode_with_no_declared_limit_is_not_cut_in_silence():
    said = refusal(suite_of(toy(length=0, step=cut_at_1100), **ONCE))
    assert "Set max_steps under [evaluation] to 1100" in said
