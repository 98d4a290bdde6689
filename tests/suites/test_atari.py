"""The Atari suites, on the real emulator."""

import pickle
import subprocess
import sys
from pathlib import Path

import ale_py
import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv, WarpFrame

import crlbench
from crlbench.agents.always_up import AlwaysUp
from crlbench.core.run import Run
from crlbench.core.suite import LIFE_LOST, RAW_REWARD, Evaluation
from crlbench.jobs.execution import one_thread
from crlbench.jobs.planning import make_entry
from crlbench.suites.atari import env as atari
from crlbench.suites.atari.env import Atari
from crlbench.training.environments import Environments
from crlbench.training.evaluation import play
from crlbench.training.loop import Life

FREEWAY, INVADERS = (crlbench.load_suite(f"atari-{x}") for x in ("freeway", "spaceinvaders"))
UP, FIRE = 1, 1


def test_version_2_of_spaceinvaders_trains_as_version_1_and_evaluates_more_games():
    first = crlbench.load_suite("atari-spaceinvaders@1")
    old, new = first.budget("quick"), INVADERS.budget("quick")
    assert (old.evaluation.episodes, new.evaluation.episodes) == (4, 20)
    assert new.model_copy(update={"evaluation": old.evaluation, "seeds": old.seeds}) == old
    assert (INVADERS.tasks, INVADERS.budget("paper")) == (first.tasks, first.budget("paper"))


def trace(env, actions):
    """Everything that these actions give, through the ends of games."""
    seen = []
    for action in actions:
        observation, *rest = env.step(action)
        seen.append((observation.tobytes(), *rest))
        if rest[1]:
            seen.append(env.reset()[0].tobytes())
    return seen


@pytest.mark.parametrize(
    ("game", "name", "mode", "steps"),
    [("freeway", "Freeway", 4, 80), ("space_invaders", "SpaceInvaders", 3, 1000)],
)
def test_it_plays_as_ales_environment_does_under_the_papers_wrappers(game, name, mode, steps):
    gym.register_envs(ale_py)
    theirs = gym.make(f"ALE/{name}-v5", mode=mode, repeat_action_probability=0.0)
    theirs = WarpFrame(MaxAndSkipEnv(theirs, skip=4))
    theirs.reset(seed=0)
    if game == "space_invaders":
        theirs.step(FIRE)
    ours, rng = Atari(game, mode, 1, stickiness=0, max_noops=0), np.random.default_rng(0)
    before, total = ours.reset(seed=0)[0], 0
    assert ours.action_space == theirs.action_space
    for _ in range(steps):
        action = UP if rng.random() < 0.8 else int(rng.integers(ours.action_space.n))
        frame, points, over, _, wanted = theirs.step(action)
        stack, reward, terminated, truncated, info = ours.step(action)
        total += points
        assert (reward, info[RAW_REWARD]) == (np.sign(points), points)
        assert (terminated, truncated, info["success"]) == (over, False, total >= 1)
        assert info["lives"] == wanted["lives"]
        assert info["episode_frame_number"] == wanted["episode_frame_number"]
        if over:
            break
        assert stack.shape == (4, 84, 84) and stack.dtype == np.uint8
        assert np.array_equal(stack[:3], before[1:])
        # They shrink and then go grey, so the rounding differs.
        assert np.abs(stack[3].astype(int) - frame[..., 0]).max() <= 1
        before = stack
    assert total > 0 and over == (game == "space_invaders")


@pytest.mark.parametrize("frames", [4, 16])
def test_a_step_is_its_number_of_frames(frames):
    env = Atari("space_invaders", 0, 1, frames_per_step=frames)
    starts = {env.reset(seed=seed)[1]["episode_frame_number"] for seed in range(12)}
    noops = {(start - frames) / (frames // 4) for start in starts}  # less the press of FIRE
    assert len(noops) > 6 and noops <= set(range(1, 31))
    numbers = [env.step(0)[4]["episode_frame_number"] for _ in range(4)]
    assert set(np.diff(numbers)) == {frames}


def test_without_noops_freeway_lasts_512_steps():
    env = Atari("freeway", 0, 1, max_noops=0)
    env.reset(seed=0)
    assert [env.step(0)[2] for _ in range(512)] == [False] * 511 + [True]


def test_the_frame_cap_truncates(monkeypatch):
    monkeypatch.setattr(atari, "MAX_FRAMES", 64)
    monkeypatch.setattr(atari, "_borrow", atari._load)
    env = Atari("space_invaders", 0, 1, max_noops=0)
    env.started = True  # so that it resets this emulator, and leaves the shared ones alone
    env.reset()
    assert [env.step(0)[2:4] for _ in range(3)] == [(False, False), (False, False), (False, True)]


def test_each_frame_repeats_the_last_frames_action_a_quarter_of_the_time():
    class Listener:
        def act(self, action):
            played.append(action)
            return 0

        def getScreenRGB(self):
            return np.zeros(1)

    env, played = Atari("freeway", 0, 1), []
    env.reset(seed=0)
    env.ale = Listener()
    for step in range(4000):
        env._play(step)
    late = np.reshape(played, (4000, 16)) != np.arange(4000)[:, None]
    np.testing.assert_allclose(late.mean(0), 0.25 ** np.arange(1, 17), atol=0.015)


def test_rewards_are_clipped_and_lives_end_the_learners_episode_but_the_score_is_the_games():
    envs, rng = Environments(INVADERS, ["mode-0"], [1]), np.random.default_rng(0)
    steps, ended = [], []
    while not ended:
        step, ended = envs.step(rng.integers(6, size=1))
        steps.append(step)
    rewards = [step.rewards[0] for step in steps]
    assert set(rewards) == {0, 1} and sum(step.terminated[0] for step in steps) == 3
    assert ended[0].length == len(steps) and ended[0].measures["return"] >= 5 * sum(rewards)
    assert ended[0].score == (ended[0].measures["return"] >= 340.94)


@pytest.mark.parametrize(("mode", "success"), [(0, 1), (3, 0), (4, 1)])
def test_holding_up_passes_freeways_modes_0_and_4(mode, success):
    rules = Evaluation(episodes=1)
    (game,) = play(AlwaysUp(None).policy(None), FREEWAY, f"mode-{mode}", rules, seed=1).episodes
    assert game.score == success and game.measures["return"] > 0


@pytest.mark.parametrize(("game", "steps"), [("freeway", 25), ("space_invaders", 100)])
def test_a_pickle_in_mid_game_is_exact_with_stickiness_on(game, steps):
    env, rng = Atari(game, 5, 50, stickiness=0.6), np.random.default_rng(0)
    env.reset(seed=3)
    whole = []
    for _ in range(6):
        copy = pickle.loads(pickle.dumps(env))
        actions = rng.integers(env.action_space.n, size=steps)
        whole += (seen := trace(env, actions))
        assert trace(copy, actions) == seen
        copy.close()  # the next copy gets this emulator, as it was left
    assert game == "freeway" or sum(step[-1][LIFE_LOST] for step in whole if len(step) == 5) > 3


def test_a_game_does_not_depend_on_what_its_emulator_played_before():
    def game(mode):
        with Atari("space_invaders", mode, 50) as env:
            return env.reset(seed=1)[0].tobytes(), trace(env, np.arange(250) % 6)

    first, other = game(2), game(9)
    atari._idle.clear()
    assert game(2) == first != other and game(9) == other


RESUME = """
import pickle, pathlib, torch
torch.set_num_threads(1)
path = pathlib.Path("life.pickle")
life = pickle.loads(path.read_bytes())
while not life.finished:
    life.advance(10)
path.write_bytes(pickle.dumps((life.recorder.tables, life.agent.methods[0].meta.weights())))
"""


def test_a_run_resumes_exactly_in_a_new_process():
    entry = make_entry("fame", INVADERS, "smoke", device="cpu")
    life = Life(Run(entry, 0, 1), entry.code.load())
    with one_thread():
        while life.steps < 180:  # the second task, past its probe and in mid-rollout
            life.advance(0)
        Path("life.pickle").write_bytes(cloudpickle.dumps(life))
        while not life.finished:
            life.advance(10)
    subprocess.run([sys.executable, "-c", RESUME], check=True)
    tables, weights = pickle.loads(Path("life.pickle").read_bytes())
    assert tables == life.recorder.tables and np.array_equal(
        weights, life.agent.methods[0].meta.weights()
    )
    assert "cf_kl" in {row["kind"] for row in tables["distances"]}


def test_the_paper_budgets_are_the_papers():
    for suite, modes in (FREEWAY, 8), (INVADERS, 10):
        run = Run(make_entry("random", suite, "paper"), 0, 1)
        assert [suite.tasks[task].kwargs["mode"] for task in run.tasks] == list(range(modes))
        assert suite.budget("paper").steps_per_task == 976 * 8 * 128


def test_frames_a_step_are_part_of_a_suites_identity():
    Path("four.toml").write_text(FREEWAY.path.read_text().replace("step = 16", "step = 4"))
    assert crlbench.load_suite("four.toml").fingerprint("quick") != FREEWAY.fingerprint("quick")


@pytest.mark.parametrize(
    "wrong", [{"mode": 8}, {"frames_per_step": 6}, {"stickiness": 1}, {"max_noops": -1}], ids=str
)
def test_a_bad_setting_is_refused_by_name(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Atari(**{"game": "freeway", "mode": 0, "threshold": 1} | wrong)


def test_without_ale_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.delitem(sys.modules, atari.__name__)
    with pytest.raises(crlbench.UsageError, match=r"pip install.*\[atari\]"):
        crlbench.evaluate("random", "atari-freeway", budget="smoke")
