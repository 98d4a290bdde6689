import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from toys import Averager, Fixed, assert_same_tables, cue_suite, write_suite

import crlbench
from crlbench import RunError, UsageError
from crlbench.core.pictures import CELL, COLOURS, draw_observation
from crlbench.suites.minatar.env import MinAtar
from crlbench.training.loop import Life

COUNTER = """import numpy as np
class Counter:
    def __init__(self, spec):
        self.steps = 0
    def act(self, observations):
        return np.zeros(len(observations), int)
    def observe(self, step):
        self.steps += 1
    def policy(self, task):
        return lambda observations, rng: np.full(len(observations), 1)
"""


def only(results):
    return results.runs["run_id"].item()


def test_the_kept_agent_is_the_one_that_was_scored_and_keeping_changes_nothing():
    path = write_suite(noise=1.0)
    kept = crlbench.evaluate(Averager, path, keep="tasks")
    assert_same_tables(kept, plain := crlbench.evaluate(Averager, path, out="plain"))
    assert only(kept) == only(plain) and not list(Path("plain").rglob("*.agent"))
    for position, last in (0, 0), (1, 1), (None, 2):
        values = kept.diagnostics.filter(name="values", bin=4, position=last)
        agent = crlbench.load_agent("results", only(kept), position)
        assert agent.values.tolist() == values["value"].to_list()


def test_it_loads_with_its_own_code_after_an_edit_and_a_move(cli):
    Path("mine.py").write_text(COUNTER)
    cli("evaluate", "--agent", "mine.py:Counter", "--suite", write_suite(), "--keep")
    Path("mine.py").write_text(COUNTER.replace("), 1)", "), 2)"))
    cli(
        "evaluate", "--agent", "mine.py:Counter", "--suite", write_suite(), "--keep", "--out", "new"
    )
    shutil.move("results", "old")
    for folder, lever in ("old", 1), ("new", 2), ("old", 1):
        agent = crlbench.load_agent(folder, only(crlbench.load_results(folder)))
        assert (agent.steps, agent.policy(None)([0], None).item()) == (120, lever)


def test_a_stored_run_is_lived_again_once_for_its_agent(capsys):
    path = write_suite()
    stored = Path(crlbench.evaluate(Averager, path).runs["file"].item())
    content = stored.read_bytes()
    with pytest.raises(UsageError, match="make the run with --keep"):
        crlbench.load_agent("results", run := only(crlbench.load_results("results")))
    for expected in "will be made again", "1 of 1 runs are already":
        capsys.readouterr()
        crlbench.evaluate(Averager, path, keep=True)
        said = capsys.readouterr().err
        assert expected in said and "did not repeat" not in said
    assert stored.read_bytes() == content
    with pytest.raises(UsageError, match="not kept after position 0, only after 2"):
        crlbench.load_agent("results", run, 0)


@pytest.mark.parametrize(("keep", "said", "files"), [(True, "resumes", 1), ("tasks", "again", 3)])
def test_a_run_resumes_unless_earlier_agents_are_wanted(keep, said, files, monkeypatch, capsys):
    path, end_task = write_suite(), Life._end_task
    with monkeypatch.context() as patch, pytest.raises(RunError):
        patch.setattr(Life, "_end_task", lambda life: 1 / 0 if life.position else end_task(life))
        crlbench.evaluate(Averager, path)
    crlbench.evaluate(Averager, path, keep=keep)
    assert said in capsys.readouterr().err
    assert len(list(Path("results").rglob("*.agent"))) == files


def test_a_second_life_that_differs_is_reported(capsys):
    class Moody(Fixed):
        def act(self, observations):
            return np.random.default_rng().integers(3, size=len(observations))

    for keep in False, True:
        crlbench.evaluate(Moody, write_suite(noise=1.0), keep=keep)
    assert "did not repeat" in capsys.readouterr().err


@pytest.mark.parametrize("at", [0, 50])
def test_an_agent_that_does_not_pickle_fails_early_or_loses_no_results(at, capsys):
    class Locked(Fixed):
        def __init__(self, spec):
            super().__init__(spec)
            self.steps, self.lock = 0, None if at else threading.Lock()

        def observe(self, step):
            self.steps += 1
            self.lock = threading.Lock() if self.steps == at else self.lock

    with pytest.raises(RunError) as raised:
        crlbench.evaluate(Locked, write_suite(), keep=True)
    assert len(raised.value.results.runs) == bool(at)
    assert "--keep needs an agent that pickles" in capsys.readouterr().err
    assert not list(Path("results").rglob("*.agent*"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-20], "does not load"),
        (lambda content: b"text", "is not a kept agent"),
        (lambda content: content.replace(b"crlbench ", b"crlbench 9", 1), "needs that version"),
    ],
)
def test_a_damaged_file_is_named(spoil, message):
    run = only(crlbench.evaluate(Fixed, write_suite(), keep=True))
    (path,) = Path("results").rglob("*.agent")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(UsageError, match=message):
        crlbench.load_agent("results", run)


def test_only_the_run_that_is_asked_for_is_unpickled(cli, monkeypatch):
    path = cue_suite(steps=4)
    crlbench.evaluate(Fixed, path, seeds=[1, 2], keep=True)
    loads, load = [], pickle.load
    monkeypatch.setattr(pickle, "load", lambda file: loads.append(file) or load(file))
    crlbench.evaluate(Fixed, path, seeds=[1, 2], keep=True)
    cli("leaderboard", "--suite", path)
    assert "only 1, 2" in cli("watch", "--agent", "Fixed", "--seed", 3, status=2)
    assert not loads
    assert "seed 2" in cli("watch", "--agent", "Fixed", "--seed", 2, "--steps", 2)
    assert len(set(loads)) == 1


def test_a_name_means_the_entry_of_the_present_code(capsys):
    path, said = cue_suite(steps=4), []
    for lever, keep in (1, True), (2, False), (2, True):
        Path("mine.py").write_text(COUNTER.replace("), 1)", f"), {lever})"))
        crlbench.evaluate("mine.py:Counter", path, keep=keep, quiet=True)
        capsys.readouterr()
        crlbench.watch("Counter", steps=1)
        said.append(capsys.readouterr().err)
    assert not said[0] and "an earlier version" in said[1] and "your present code" in said[2]


def test_the_gif_shows_each_game_as_the_agent_played_it(cli):
    suite = crlbench.load_suite("minatar").with_sequences("smoke", [["breakout", "freeway"]])
    crlbench.evaluate(Fixed, suite, budget="smoke", settings={"lever": 2}, keep=True)
    assert "each task" in cli("watch", "--agent", "Fixed", "--steps", 12, "--out", "up.gif")
    with Image.open("up.gif") as gif:
        frames = [np.array(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(gif)]
    assert len(frames) == 12 and frames[0].shape[1] == 8 + 2 * 208

    def chicken(frame):
        column = frame[26 + CELL // 2 : 226 : CELL, 216 + 4 * CELL + CELL // 2]
        return np.abs(column - COLOURS[0]).sum(-1).argmin()

    assert chicken(frames[0]) == 9 and chicken(frames[8]) < 9  # it holds UP


def test_minatar_draws_whatever_its_observation_is():
    class Turned(MinAtar):
        def _observation(self):
            return np.rot90(super()._observation())

    env = Turned("breakout", render_mode="rgb_array")
    seen, _ = env.reset(seed=0)
    cells = env.render()[CELL // 2 :: CELL, CELL // 2 :: CELL]
    assert (cells[seen[..., 0]] == COLOURS[0]).all() and seen[5, 9, 0]
    assert ((cells.max(-1) > 100) == seen.any(-1)).all()


def test_pictures_are_drawn_whichever_axis_holds_their_channels():
    pixels = np.random.default_rng(0).integers(256, size=(8, 9, 3), dtype=np.uint8)
    for same in pixels, pixels.transpose(2, 0, 1):
        assert np.array_equal(draw_observation(same), pixels)
    stack = np.stack([pixels[..., 0]] * 3 + [pixels[..., 1]])
    assert np.array_equal(draw_observation(stack), pixels[..., [1, 1, 1]])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "several entries"),
        (["--suite", "levers.toml"], "cannot be filmed"),
        (["--suite", "cues.toml", "--task", "z"], "task of this run"),
        (["--out", "film.mp4"], "ends in .gif"),
        (["--steps", "0"], "--steps must be 1 to"),
    ],
)
def test_watch_names_what_is_wrong(words, message, cli):
    for path in write_suite(steps=4), cue_suite(steps=4):
        crlbench.evaluate(Fixed, path, keep=True)
    assert message in cli("watch", "--agent", "Fixed", *words, status=2)
