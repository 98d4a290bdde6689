"""`run`: one file for a paper, or for a board."""

import json
import shutil
from pathlib import Path

import pytest
from toys import give_constants, write_suite

import crlbench
from crlbench.commands import run as running
from crlbench.commands import submit, verify
from crlbench.commands.run import publishing
from crlbench.commands.run.declaration import Paper
from crlbench.commands.run.plan import Published
from crlbench.core.files import read_declaration
from crlbench.results.cards import read_card

ROOT = Path(__file__).parent.parent.parent
LEVERS = """
[suites.levers]
suite = "levers.toml"
seeds = [1, 2]
sequences = [0]
tuning = { seeds = [2005], first = 0.3, trials = 3 }

[agents.ours]
agent = "toys:Fixed"
name = "Ours"
tune = { lever = [0, 2, 7] }

[agents.ablation]
agent = "toys:Fixed"
name = "Lever {lever}"
grid = { lever = [0, 1] }

[[tables]]
file = "out/table.json"
"""


def paper(text, folder="."):
    Path(folder).mkdir(exist_ok=True)
    give_constants(write_suite(steps=8).rename(Path(folder, "levers.toml")))
    Path(folder, "paper.toml").write_text(text)
    return Path(folder, "paper.toml")


@pytest.fixture
def made(monkeypatch):
    """The runs of each call to an executor."""
    from crlbench.jobs.executors import local

    calls, run_jobs = [], local.run_jobs

    def spy(jobs, count, report, watch):
        calls.append([(job.run.entry.overrides, job.run.seed) for job in jobs])
        run_jobs(jobs, count, report)

    monkeypatch.setattr(local, "run_jobs", spy)
    return calls


def test_a_file_tunes_runs_and_writes_and_then_does_only_what_is_missing(cli, made):
    figure = '[[figures]]\nfile = "out/ablation.svg"\nagents = ["ablation"]\n'
    figure += '[[figures]]\nfile = "f.pdf"\nkind = "forest"\nhighlight = "Ours"\nlatex = true\n'
    table = '[[tables]]\nfile = "main.tex"\ncolumns = ["average_performance=AP"]\n'
    file = paper(LEVERS + table + figure, "elsewhere")
    assert "up to 2 of 2" in cli("run", file, "--dry-run") and not Path("results").exists()
    assert "Mean of 2 runs" in " ".join(cli("run", file).split())
    # Lever 2 is the best in task a, which is all that the first 30% of the sequence holds.
    assert made == [
        [({}, 2005), ({"lever": 2}, 2005), ({"lever": 7}, 2005)],
        [(x, seed) for x in ({"lever": 2}, {}, {"lever": 1}) for seed in (1, 2)],
    ]
    table = json.loads(Path("elsewhere/out/table.json").read_text())
    scores = {one["agent"]: (one["runs"], one["average_performance"]) for one in table}
    assert scores == {"Ours": (2, 0.25), "Lever 0": (2, 0.0), "Lever 1": (2, 0.25)}
    latex = " ".join(Path("elsewhere/main.tex").read_text().split())
    assert r"\label{tab:main}" in latex and "Agent & AP" in latex and r"\mathbf{0.25}" in latex
    assert "not the official grid, but sequence 0 with seeds 1, 2" in latex
    assert r"The 95\% intervals" in Path("elsewhere/f-figure.tex").read_text()
    drawn = Path("elsewhere/out/ablation.svg").read_text()
    assert "Lever 1" in drawn and "Ours" not in drawn

    made.clear()
    renamed = LEVERS.replace('"Ours"', '"Mine"').replace("[1, 2]", "[2, 3]")
    file.write_text(renamed.replace("[0, 2, 7]", "[0, 2, 1]"))
    board = crlbench.run(file).boards["levers"]
    assert made[0] == [({"lever": 1}, 2005)] and [seed for _, seed in made[1]] == [3, 3, 3]
    assert board.find("Mine").scores["seed"].to_list() == [2, 3]


def test_a_failed_entry_holds_up_no_other(cli):
    file = paper(LEVERS.replace("[0, 1]", "[9, 1]").replace("tune = {", "# {"))
    assert "2 of 6 runs failed; the first was Lever 9, sequence 0" in cli("run", file, status=1)
    assert len(crlbench.load_results("results").runs) == 4 and not Path("out/table.json").exists()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("grid =", "gird =", "Did you mean 'grid'"),
        ("grid = { lever", "grid = { lever = 1, x", "agents.ablation.grid.lever"),
        ("[0, 1]", '[0, "one"]', "agents.ablation: Setting lever cannot be 'one'"),
        ("[0, 1]", "[0, 0]", "Two entries are named 'Lever 0'"),
        ("{lever}", "{levr}", "Did you mean 'lever'"),
        ("[0, 2, 7]", "[0, 2]", "gives every tuned agent 3 trials"),
        ("[0, 2, 7]", "[0, 2, 2]", "the same settings"),
        ("[0, 2, 7]", "2", "a list of values"),
        ('name = "Ours"', "settings = { lever = 1 }", "only one of"),
        ('name = "Ours"', 'suites = ["lever"]', "Did you mean 'levers'"),
        ('name = "Ours"', 'published = "fame"', "taken as it is"),
        ("[2005]", "[1]", "2001"),
        ("[1, 2]", "[1, 2005]", "Seed 2005 is also reported"),
        ("sequences = [0]", "sequences = [5]", "suites.levers: levers has no sequence 5"),
        ('table.json"', 'table.tex"\ncolumns = ["forgeting"]', "Did you mean 'forgetting'"),
        ('table.json"', 'table.tex"\nlabel = "a b"', "A label holds"),
        ('table.json"', 'table.md"\nlabel = "a"', "Only a LaTeX table"),
        ('name = "Ours"', 'colour = "rde"', "a colour such as"),
        ("[[tables]]", '[[figures]]\nfile = "a.png"\nkind = "forest"\n[[tables]]', "highlight"),
        ("table.json", "table.docx", "ends in one of"),
        ('table.json"', 'table.json"\nagents = ["our"]', "Did you mean 'ours'"),
        ('table.json"', 'table.json"\n[[tables]]\nfile = "./out/table.json"', "written twice"),
        ("out/table.json", "levers.toml/table.json", "Cannot write"),
        ("[[tables]]", '[[figures]]\nfile = "a.png"\nkind = "curve"\n[[tables]]', "'curves'"),
        ("[[tables]]", '[[figures]]\nfile = "a.png"\nsequence = 1\n[[tables]]', "No run has"),
        ("[[tables]]", '[agents.x]\npublished = "fame"\n[[tables]]', "Unknown published entry"),
        ("[[tables]]", "[agents.fmae]\n[[tables]]", "agents.fmae: Unknown agent"),
    ],
)
def test_a_mistake_anywhere_is_refused_before_any_training(old, new, said, cli):
    assert old in LEVERS
    assert said in cli("run", paper(LEVERS.replace(old, new)), status=2)
    assert not Path("results").exists()


def test_published_runs_are_not_made_again(made):
    Path("paper.toml").write_text("""
        suites.chain.seeds = [1, 2, 777]
        agents.ptq = {}
        agents.ablated = { published = "ptq-no-p", name = "Without P" }
    """)
    board = crlbench.run("paper.toml").boards["chain"]
    assert made == [[({}, 777), ({"permanent_rate": 0.0}, 777)]]
    assert board.find("Without P").scores["seed"].to_list() == [1, 2, 777]


def test_one_command_takes_a_board_from_nothing_to_submitted_entries(cli, made, monkeypatch):
    file = paper("""
        cards.authors = "Us"
        suites.levers = { suite = "levers.toml", tuning = { seeds = [2001], trials = 2 } }
        agents.one = { agent = "toys:Fixed", stored_as = "one", tune = { lever = [0, 1] } }
        agents.two = { agent = "toys:Averager", tune = [{ rate = 0.1 }, { epsilon = 0.0 }] }
    """)
    for module in publishing, submit, verify:
        monkeypatch.setattr(module, "list_suites", lambda **_: [crlbench.load_suite("levers.toml")])
    Path("clone/leaderboards").mkdir(parents=True)
    card = Path("clone/leaderboards/levers/quick/one.toml")
    with monkeypatch.context() as patch:
        tune = running.make_trials
        stop = iter(())
        patch.setattr(running, "make_trials", lambda *x: next(stop) if card.exists() else tune(*x))
        with pytest.raises(StopIteration):
            cli("run", file, "--submit-to", "clone")
    assert read_card(card).tuning == (
        "The best of 2 settings, as many as every tuned entry of this board had (lever 0, 1), on "
        "sequence 0 with seed 2001. crlbench tune: 2 settings, 2 runs, 48 steps."
    )
    assert "--set lever=1" in read_card(card).command

    shutil.rmtree("results")
    made.clear()
    cli("run", file, "--submit-to", "clone")
    assert list(map(len, made)) == [2, 6] and verify.verify("clone") == (2, [])

    file.write_text(file.read_text().replace('"Us"', '"Them"'))
    cli("run", file, "--submit-to", "clone", "--only", "one")
    assert len(made) == 2 and read_card(card).authors == "Them"
    assert read_card(card).tuning.count("best of") == 1
    file.write_text(file.read_text().replace("[0, 1]", "[2, 1]"))
    assert "--replace" in cli("run", file, "--submit-to", "clone", status=2)


def test_a_pasted_no_break_space_in_a_name_is_a_space(cli):
    assert "Lever 1" in cli("run", paper(LEVERS.replace("Lever {", r"Lever\u00a0{")), "--dry-run")


def test_the_sample_plans():
    assert "PTQ, decay 0.75" in repr(crlbench.run(ROOT / "examples/paper.toml", dry_run=True))


BOARDS = sorted(
    {
        path.parent
        for checkout in (ROOT, ROOT / "audit")
        for path in checkout.glob("leaderboards/*/*/*.parquet")
    }
)


@pytest.mark.parametrize("folder", BOARDS, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_boards_file_declares_exactly_its_published_entries(folder):
    """`test_published.py` shows that an agent with these settings is that entry today."""
    declared = read_declaration(folder.with_suffix(".toml"), Paper)
    ((key, table),) = declared.suites.items()
    suite = crlbench.load_suite(key)
    assert suite.board_folder(folder.parent.parent, table.budget) == folder
    entries = (Published(path, read_card(path)) for path in folder.glob("*.parquet"))
    # Other people's entries have code that is not here.
    entries = {x.card.name: x for x in entries if ":" not in x.runs[0]["agent_source"]}
    names = []
    for key, agent in declared.agents.items():
        for name, fixed in agent.variants(key):
            names.append(name)
            run = entries[name].runs[0]
            source = agent.agent or key
            assert (run["agent_source"], run["agent"]) == (source, agent.stored_as or source)
            overrides, settings = json.loads(run["overrides"]), json.loads(run["settings"])
            assert any(
                overrides.keys() <= one.keys()
                and all(settings.get(k, one[k]) == one[k] for k in one)
                for one in (fixed | choice for choice in agent.tune or [{}])
            )
            assert entries[name].pairs == {
                (sequence, seed)
                for sequence, seed in suite.grid(table.budget)
                if sequence in (table.sequences or [sequence]) and seed in (table.seeds or [seed])
            }
    assert sorted(names) == sorted(entries)
