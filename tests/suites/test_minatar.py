import subprocess
import sys

import minatar
import numpy as np
import pytest
from toys import live, write_suite

import crlbench
from crlbench.scoring.constants import load_constants
from crlbench.training.building import make_env

SUITE = crlbench.load_suite("minatar")


@pytest.mark.parametrize(("name", "quick_runs"), [("minatar", 20), ("minatar@1", 10)])
def test_the_sequences_are_fames(name, quick_runs):
    suite = crlbench.load_suite(name)
    letters = ["".join(task[0].upper() for task in sequence) for sequence in suite.sequences]
    published = "BSBSSFB SBBSSBB BSBFFBF FBSBBBS FFSSBBF FSFFBSB FSBFSFB BSFBSFB BSSSFBB FBFSFBF"
    assert letters == published.split()
    assert (len(suite.grid("quick")), len(suite.grid("paper"))) == (quick_runs, 30)


@pytest.mark.parametrize("task", SUITE.tasks)
def test_a_game_is_the_packages_padded_with_zeros(task):
    game = minatar.Environment(task.replace("-", "_"), 0.1, difficulty_ramping=False)
    game.seed(3)
    game.reset()
    env, channels = make_env(SUITE, task), game.n_channels
    env.reset(seed=3)
    for action in np.random.default_rng(0).integers(6, size=300):
        observation, *outcome, _, _ = env.step(action)
        assert tuple(outcome) == game.act(action)
        assert (observation[..., :channels] == game.state()).all()
        assert observation.shape == (10, 10, 7) and not observation[..., channels:].any()
        if outcome[1]:
            env.reset()
            game.reset()


def test_reseeding_forgets_the_sticky_action():
    env = make_env(SUITE, "breakout")
    env.reset(seed=0)
    for _ in range(3):
        env.step(3)
    env.reset(seed=0)
    assert env.unwrapped.game.last_action == 0


def test_quick_is_calibrated_on_other_seeds_and_ten_visits_a_game():
    constants = load_constants(SUITE, "quick")
    assert not set(constants.seeds) & set(SUITE.budget("quick").seeds)
    for task in SUITE.tasks:
        assert constants.tasks[task].visits >= 10 and not constants.tasks[task].undefined


def test_all_five_games_share_a_suite_on_the_compiled_network():
    games = ["asterix", "breakout", "freeway", "seaquest", "space_invaders"]
    env = SUITE.tasks["breakout"].env
    tasks = {game: {"env": env, "kwargs": {"game": game, "channels": 10}} for game in games}
    life = live("finetune", write_suite(steps=80, sequences=[games], tasks=tasks))
    assert life.agent.updates and type(life.agent.online).__name__ == "CompiledNetwork"


def test_the_plotting_libraries_wait_until_the_package_uses_them():
    code = (
        "import sys, crlbench.suites.minatar.env, minatar.environment as theirs\n"
        "assert not {'seaborn', 'matplotlib'} & sys.modules.keys()\n"
        "assert theirs.colors.to_hex('red') == '#ff0000'"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


LONG = crlbench.load_suite("minatar-long")


def test_no_task_of_the_long_life_comes_back_or_looks_like_another():
    (sequence,) = LONG.sequences_at("quick")
    looks = {make_env(LONG, task).reset(seed=0)[0].tobytes() for task in sequence}
    assert len(sequence) == len(looks) == 40
    for game, tasks in LONG.groups.items():
        assert {LONG.tasks[task].kwargs["game"] for task in tasks} == {game.replace("-", "_")}


@pytest.mark.parametrize("task", LONG.sequences[0][:4])
def test_a_disguised_game_is_the_same_game(task):
    kwargs = LONG.tasks[task].kwargs
    plain, disguised = make_env(SUITE, kwargs["game"].replace("_", "-")), make_env(LONG, task)
    plain.reset(seed=3)
    disguised.reset(seed=3)
    for action in np.random.default_rng(0).integers(6, size=100):
        seen, *outcome = disguised.step(action)
        wanted, *same = plain.step(kwargs["action_order"][action])
        wanted = np.rot90(wanted, kwargs["turns"])
        wanted = np.fliplr(wanted) if kwargs["mirrored"] else wanted
        assert outcome == same and (seen == wanted[..., kwargs["channel_order"]]).all()
        if outcome[1]:
            plain.reset()
            disguised.reset()
