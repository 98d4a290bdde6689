import json
from pathlib import Path

import pytest
from toys import assert_same_tables, cue_suite, write_suite

import crlbench
from crlbench import UsageError
from crlbench.scoring.metrics import own_scores

AGENT = """
from toys import Fixed
import choices

class Hers(Fixed):
    def __init__(self, spec):
        from deeper.shift import SHIFT
        self.lever = choices.LEVER + SHIFT
"""


def write_agent(folder, lever=1, shift=0):
    for name, text in {
        "hers.py": AGENT,
        "choices.py": f"LEVER = {lever}",
        "deeper/shift.py": f"SHIFT = {shift}",
    }.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def lever_pulled(results):
    return results.evaluations.filter(task="a")["score"].unique().item() / 4


@pytest.mark.parametrize(
    ("folder", "agent"), [("my code", "my code/hers.py:Hers"), (".", "hers:Hers")]
)
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_file_or_module_runs_with_its_neighbours(folder, agent, jobs):
    write_agent(folder, shift=1)
    assert lever_pulled(crlbench.evaluate(agent, write_suite(), seeds=[1, 2], jobs=jobs)) == 2


def test_an_entry_point_of_another_package(tmp_path, monkeypatch, cli):
    write_agent("site")
    info = tmp_path / "site/hers-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: hers\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[crlbench.agents]\nher-method = hers:Hers\n")
    monkeypatch.syspath_prepend(info.parent)
    results = crlbench.evaluate("her-method", write_suite(), seeds=[1, 2], jobs=2)
    assert lever_pulled(results) == 1 and results.runs["agent"][0] == "her-method"
    assert "her-method" in cli("list")


def test_an_edit_to_any_local_module_makes_another_entry():
    suite, levers = write_suite(), []
    for change in {}, {"lever": 0}, {"shift": 1}, {}:
        write_agent(".", **change)
        levers.append(lever_pulled(crlbench.evaluate("hers.py:Hers", suite)))
    assert levers == [1, 0, 2, 1]
    labels = [row.label for row in crlbench.leaderboard(suite).rows]
    assert len(set(labels)) == len(labels) == 3


def test_two_agents_can_each_have_a_module_of_one_name():
    write_agent("one", lever=0)
    write_agent("two", lever=2)
    results = crlbench.evaluate(["one/hers.py:Hers", "two/hers.py:Hers"], write_suite())
    assert results.evaluations.filter(task="a")["score"].unique(maintain_order=True).to_list() == [
        0,
        8,
    ]


def test_a_file_as_windows_saves_it_is_the_same_code():
    write_agent(".")
    clean = crlbench.evaluate("hers.py:Hers", write_suite()).runs["run_id"]
    Path("hers.py").write_bytes(b"\xef\xbb\xbf" + AGENT.replace("\n", "\r\n").encode())
    assert crlbench.evaluate("hers.py:Hers", write_suite()).runs["run_id"].equals(clean)


@pytest.mark.parametrize(
    ("text", "agent", "said"),
    [
        ("class Hers: pass", "hers.py:Her", "'Her'. Did you mean 'Hers'"),
        ("class Hers: pass", "hers.py", "Name the class"),
        ("class Hers: pass", "hers.py:Hers", "no observe or policy or act method"),
        ("", "his.py:His", "no file his.py"),
        ("", "nowhere.at_all:His", "no module 'nowhere.at_all'"),
        ("\nimport absent", "hers.py:Hers", "line 2: ModuleNotFoundError"),
        ("class Hers(:", "hers.py:Hers", "SyntaxError.*line 1"),
        (
            "import toys\nclass Hers(toys.Fixed): needs = 'task_id'",
            "hers.py:Hers",
            "mean 'task-id'",
        ),
    ],
)
def test_a_bad_agent_is_refused(text, agent, said):
    Path("hers.py").write_text(text)
    with pytest.raises(UsageError, match=said):
        crlbench.evaluate(agent, write_suite())


def test_a_subclass_keeps_the_reference_agents_presets():
    Path("mine.py").write_text("from crlbench.agents.dqn import Reset\nclass Mine(Reset): pass")
    mine, reset = (
        crlbench.evaluate(a, "minatar", budget="smoke") for a in ("mine.py:Mine", "reset")
    )
    assert json.loads(mine.runs["settings"][0])["longest_hold"] == 100  # DQN's own default is 1
    assert_same_tables(mine, reset)


@pytest.mark.parametrize("look", ["bits", "discrete"])
def test_a_new_whole_agent_learns(look, cli):
    assert "my_agent.py:MyAgent" in cli("new-agent", "my-agent", "--whole")
    results = crlbench.evaluate("my_agent.py:MyAgent", cue_suite(look, steps=800))
    assert own_scores(results)["own"].to_list() == [1, 1]


def test_a_new_method_learns_on_the_suites_learner(cli):
    cli("new-agent", "my-agent")
    settings = {"anneal_steps": 150, "batch_size": 16, "strength": 1e-4}
    results = crlbench.evaluate("my_agent.py:MyAgent", cue_suite(steps=400), settings=settings)
    assert own_scores(results)["own"].to_list() == [1, 1] and results.runs["updates"][0] > 300


def test_new_agent_overwrites_nothing_and_shadows_no_library(cli):
    Path("mine.py").write_text("precious")
    assert "already exists" in cli("new-agent", "Mine", status=2)
    assert Path("mine.py").read_text() == "precious"
    assert "cannot name a class" in cli("new-agent", "2fast; rm", status=2)
    assert "random_agent.py:Random" in cli("new-agent", "random")
