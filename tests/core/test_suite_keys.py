"""The keys `wrappers`, `attributes` and `presets`, and the forms of `env`."""

import re
from pathlib import Path

import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from toys import Fixed, Levers, live, spy, write_suite

import crlbench
from crlbench import UsageError
from crlbench.agents.dqn import Finetune
from crlbench.jobs.planning import make_entry
from crlbench.training.building import make_env
from crlbench.training.environments import Environments


def suite_of(a, b=None, **changes):
    return write_suite(tasks={"a": a, "b": b or a}, **changes)


def cartpole(**attributes):
    return {"env": "CartPole-v1", "attributes": attributes}


def test_a_class_and_a_wrapper_beside_the_suite_need_no_registration_and_are_hashed():
    Path("lab").mkdir()
    Path("lab/hers.py").write_text("import toys\nclass CartPole(toys.Levers): pass")
    double = "import gymnasium as g\nclass Double(g.RewardWrapper):\n reward = lambda _, r: 2 * r"
    Path("lab/her_wrappers.py").write_text(double)
    task = {"env": "hers:CartPole", "wrappers": ["her_wrappers:Double"] * 2}
    path = suite_of(task).rename("lab/levers.toml")
    assert set(crlbench.evaluate(Fixed, path, settings={"lever": 1}).evaluations["score"]) == {16}
    assert crlbench.load_suite(path).modules == ["her_wrappers", "hers"]
    Path("lab/her_wrappers.py").write_text(double.replace("2 *", "3 *"))
    assert not crlbench.leaderboard(path).rows
    assert set(crlbench.evaluate(Fixed, path, settings={"lever": 1}).evaluations["score"]) == {36}


def test_an_id_without_its_version_keeps_its_registration():
    with pytest.warns(UserWarning, match="latest versioned"):
        assert make_env(crlbench.load_suite(suite_of({"env": "toys:Cue"})), "a").spec.id == "Cue-v0"


def test_minigrid_is_told_its_wrapper_and_then_runs():
    task = {"env": "MiniGrid-Empty-5x5-v0"}
    with pytest.raises(UsageError, match="mission") as caught:
        live("random", suite_of(task))
    wrapper = re.search(r'wrappers = \["(.*)"\]', str(caught.value))[1]
    life = live(spy(), suite_of(task | {"wrappers": [wrapper]}, steps=5))
    assert life.agent.steps[0].observations.shape == (1, 7, 7, 3)


def test_attributes_give_the_physics_of_a_cartpole_built_with_them():
    suite = crlbench.load_suite(suite_of(cartpole(gravity=20.0, length=1, masspole=0.5)))
    ours, by_hand = make_env(suite, "a"), CartPoleEnv()
    by_hand.gravity, by_hand.length, by_hand.masspole = 20, 1, 0.5
    by_hand.total_mass, by_hand.polemass_length = 1.5, 0.5
    for env in ours, by_hand:
        env.reset(seed=1)
    assert all((ours.step(1)[0] == by_hand.step(1)[0]).all() for _ in range(5))


def test_an_in_place_switch_sets_attributes_and_puts_the_last_ones_back():
    path = suite_of(cartpole(masscart=2.0), cartpole(gravity=20.0), switch="in-place")
    make_entry(Fixed, suite := crlbench.load_suite(path), "quick")
    envs, found = Environments(suite, ["a"], [1]), []
    for task in "bab":
        cart = envs.batch.envs[0].unwrapped
        found.append((cart.gravity, cart.masscart, cart.total_mass))
        envs.switch([task])
    assert found == [(9.8, 2, 2.1), (20, 1, 1.1), (9.8, 2, 2.1)]


def test_attributes_reach_the_environments_inside_a_vector():
    task = {"env": "toys:VectorLevers-v0", "kwargs": {"pays": [0, 1]}}
    path = suite_of(task, task | {"attributes": {"bonus": 5}}, vectorised=True, switch="in-place")
    curves = live(Fixed, path).recorder.tables["curves"]
    assert {(row["task"], row["score"]) for row in curves} == {("a", 0), ("b", 20)}


def test_a_dotted_attribute_reaches_into_mujoco():
    task = {"env": "InvertedPendulum-v5", "attributes": {"model": {"opt": {"gravity": [0, 0, -5]}}}}
    make_entry("random", suite := crlbench.load_suite(suite_of(task)), "quick")
    assert make_env(suite, "a").unwrapped.model.opt.gravity.tolist() == [0, 0, -5]


class Scales(Levers):
    def __init__(self, mass=1.0):
        super().__init__()
        self.mass, self.size, self.wind = mass, 1.0, 0.0
        self.weight = 10 * mass
        side = 2 * self.size
        self.area = side**2

    def reset(self, **arguments):
        self.wind = 0.0
        return super().reset(**arguments)


def scales(**attributes):
    return {"env": f"{__name__}:Scales", "attributes": attributes}


def test_what_is_derived_from_a_keyword_follows_its_attribute():
    suite = crlbench.load_suite(suite_of(scales(mass=3.0, size=2.0, area=16.0)))
    assert (make_env(suite, "a").unwrapped.weight, make_env(suite, "a").unwrapped.area) == (30, 16)


@pytest.mark.parametrize(
    ("task", "said"),
    [
        (cartpole(gravty=20.0), "attribute 'gravty'. Did you mean 'gravity'"),
        (cartpole(gravity="20"), "gravity is 9.8, so it cannot be '20'"),
        (cartpole(step=1), "so it cannot be 1"),
        (scales(size=2.0), "works out area from size"),
        (scales(wind=2.0), "sets wind itself in reset"),
        ({"env": "CartPole-v1", "wrappers": ["ClipAction"]}, '"module:Class"'),
        ({"env": "CartPole-v1", "wrappers": ["gymnasium.wrappers:Clip"]}, "wrappers:Clip fails"),
        ({"env": "Moon-v0"}, 'env = "package:Moon-v0"'),
    ],
)
def test_a_task_that_would_not_be_what_it_says_is_refused(task, said):
    with pytest.raises(UsageError, match=said):
        crlbench.evaluate("random", suite_of(task))


@pytest.mark.parametrize(
    ("env", "said"), [("Arcade", "the same env"), ("Levers", "kwargs in switch")]
)
def test_an_in_place_switch_that_cannot_work_is_refused(env, said):
    path = suite_of({"env": "toys:Levers-v0"}, {"env": f"toys:{env}-v0"}, switch="in-place")
    with pytest.raises(UsageError, match=said):
        crlbench.evaluate("random", path)


def copy_of(suite, name, *, key=True):
    text = crlbench.load_suite(suite).path.read_text()
    text = text if key else re.sub("presets = .*", "", text)
    Path("copy.toml").write_text(text.replace(f'name = "{suite}"', f'name = "{name}"'))
    return crlbench.load_suite("copy.toml")


@pytest.mark.parametrize("suite", crlbench.list_suites(), ids=lambda suite: suite.name)
def test_every_built_in_suite_passes_its_presets_to_a_renamed_copy(suite):
    assert copy_of(suite.name, "mine").preset_name == suite.preset_name
    assert suite.preset_name in (suite.name, f"{suite.name}@{suite.version}")


@pytest.mark.parametrize("key", [True, False])
def test_a_renamed_copy_has_the_papers_settings(key):
    ours = make_entry("finetune", crlbench.load_suite("minatar"), "paper")
    copy = make_entry("finetune", copy_of("minatar", "minatar-2", key=key), "paper")
    assert (copy.settings, copy.overrides) == (ours.settings, {})
    assert copy_of("elevator", "elevator-15", key=key).preset_name == "elevator-15"
    assert copy_of("y-chain-25", "y-chain-15", key=key).preset_name == "y-chain-15"
    assert copy_of("cw10", "mine", key=key).preset_name == "cw10"


def test_a_suite_gets_a_versions_presets_only_by_naming_it():
    def settings(suite):
        return make_entry("finetune", suite, "quick").settings

    first, second = (settings(crlbench.load_suite(f"minatar@{number}")) for number in (1, 2))
    assert settings(copy_of("minatar", "mine", key=False)) == first != second
    assert settings(copy_of("minatar", "mine")) == second


def test_an_unrelated_suite_gets_presets_only_by_asking():
    def settings(name, **changes):
        suite = crlbench.load_suite(write_suite(name, **changes))
        return make_entry("finetune", suite, "quick").settings

    assert settings("minatar") == settings("levers") != settings("levers", presets="minatar")
    with pytest.raises(UsageError, match=r"'minatr'. Did you mean 'minatar'"):
        settings("levers", presets="minatr")


def test_a_users_presets_may_name_her_own_suite():
    class Hers(Finetune):
        presets = {"*": {"units": 8}, "minatar/*": {"units": 9}, "mine/*": {"filters": 3}}

    for suite in crlbench.load_suite(write_suite("mine")), copy_of("minatar", "mine"):
        entry = make_entry(Hers, suite, "quick")
        assert (entry.settings["filters"], entry.overrides) == (3, {})
        assert entry.settings["units"] == (9 if suite.presets else 8)
