"""Every command's options. This file imports nothing heavy, so that --help is quick."""

import argparse
import re
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from ..core.errors import UsageError, unknown
from ..reports import BRIEF_FORMATS, FORMATS, PLOTS

MAX_NUMBERS = 100_000


class Once(argparse.Action):
    """Stores an option's value, where argparse would silently keep the last of several."""

    def __call__(self, parser: Any, found: Any, value: Any, flag: str | None = None) -> None:
        if parser.given.setdefault(self.dest, value) != value:
            parser.error(f"{flag} takes one value, and is given twice with different ones")
        setattr(found, self.dest, value)


class OnceEach(argparse.Action):
    """Collects KEY=VALUE pairs, with one value for each key."""

    def __call__(self, parser: Any, found: Any, pair: Any, flag: str | None = None) -> None:
        earlier, (key, value) = getattr(found, self.dest), pair
        if (first := dict(earlier).get(key, value)) != value:
            raise UsageError(f"{key} is given twice, as {first!r} and {value!r}.")
        setattr(found, self.dest, [*earlier, pair])


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, Once)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.given: dict[str, Any] = {}
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise unknown(action.dest, value, action.choices)


def numbers(text: str) -> list[int]:
    """Whole numbers and ranges, as in 0-3,7."""
    found: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,12})\s*(?:-\s*([0-9]{1,12})\s*)?", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 1,2,3 or 0-9")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(found) + len(span) > MAX_NUMBERS:
            raise argparse.ArgumentTypeError(f"{text!r} has more than {MAX_NUMBERS:,} numbers")
        found += span
    return found


def assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key.strip().replace("-", "_"), value.strip()


def path(text: str) -> Path:
    return Path(text).expanduser()


AGENT = "a name, file.py:Class or package.module:Class; a+b composes methods"
SUITE = "a suite's NAME or NAME@VERSION, or a TOML file"
ENTRY = "as the leaderboard names it"
REPEATED: dict[str, Any] = {"action": "append", "default": []}
PAIRS: dict[str, Any] = {"action": OnceEach, "default": [], "type": assignment}
SHARED: dict[str, dict[str, Any]] = {
    "--agent": {"required": True, "help": AGENT},
    "--suite": {"required": True, "help": SUITE},
    "--budget": {"default": "quick", "help": "smoke, quick (the default) or paper"},
    "--sequences": {"type": numbers, "metavar": "0-9", "help": "which sequences"},
    "--set": {
        **PAIRS,
        "dest": "settings",
        "metavar": "KEY=VALUE",
        "help": "change a setting of the agent; may repeat",
    },
    "--device": {"default": "auto", "help": "auto (the default), cpu or cuda"},
    "--out": {"type": path, "default": "results", "help": "where runs are stored (results)"},
    "--keep": {
        "nargs": "?",
        "const": "life",
        "choices": ["life", "tasks"],
        "help": "save each agent at the end of its life, or of each of its tasks",
    },
    "--tensorboard": {"type": path, "metavar": "DIR", "help": "write curves here as runs go on"},
    "--results": {
        "action": "append",
        "type": path,
        "metavar": "DIR",
        "help": "a folder of your runs, in place of results; may repeat",
    },
}
PLACEMENT: dict[str, dict[str, Any]] = {
    "--jobs": {"type": int, "metavar": "N", "help": "runs side by side (1; with slurm, 256)"},
    "--executor": {"default": "local", "help": "local (the default), slurm or dask"},
    "--checkpoint-every": {"type": float, "metavar": "SECONDS", "help": "whatever it costs"},
    "--address": {"help": "of the Dask scheduler, as in tcp://HOST:8786"},
    "--partition": {"help": "Slurm's"},
    "--time": {"metavar": "H:MM:SS", "help": "before a Slurm job requeues itself (4:00:00)"},
    "--memory": {"metavar": "8G", "help": "for each Slurm job (8G)"},
    "--gpus": {"type": int, "metavar": "N", "help": "for each Slurm job (1 with --device cuda)"},
    "--sbatch": {
        **PAIRS,
        "metavar": "KEY=VALUE",
        "help": "another option of sbatch, such as account=lab; may repeat",
    },
}
USUAL_SUITE: dict[str, Any] = {"default": "minatar", "help": f"{SUITE} (minatar)"}


def build_parser() -> Parser:
    parser = Parser(
        prog="crlbench",
        description="A benchmark and evaluation harness for continual reinforcement learning.",
        epilog="Start with: crlbench evaluate --agent fame --suite minatar",
    )
    parser.add_argument("--version", action="version", version=f"crlbench {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *shared: str, makes_runs: bool = False) -> Any:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for flag in shared:
            sub.add_argument(flag, **SHARED[flag])
        if makes_runs:
            group = sub.add_argument_group("where runs are made")
            for flag, options in PLACEMENT.items():
                group.add_argument(flag, **options)
        return sub.add_argument

    running = ("--suite", "--budget", "--device", "--out")
    add = command(
        "evaluate", "run agents on a suite", *running, "--set", "--sequences", makes_runs=True
    )
    add("--agent", action="append", required=True, help=f"{AGENT}; may repeat")
    add("--seeds", type=numbers, metavar="1,2,3", help="which seeds")
    add("--full", action="store_true", help="the whole official grid, not one run")
    add("--name", metavar="LABEL", help="the entry's name on the leaderboard")
    add("--keep", **SHARED["--keep"])
    add("--tensorboard", **SHARED["--tensorboard"])
    add("--steps-per-task", type=int, metavar="N", help="another task length; unofficial")
    add("--detach", action="store_true", help="with slurm: submit, and do not wait")

    summary = "make the runs, tables and figures of a paper file"
    add = command("run", summary, "--device", "--out", "--keep", "--tensorboard", makes_runs=True)
    add("file", type=path, help="such as paper.toml")
    add("--dry-run", action="store_true", help="check the file, and count the missing runs")
    add("--only", **REPEATED, metavar="KEY", help="run only this agent of the file; may repeat")
    add("--submit-to", type=path, metavar="CHECKOUT", help="publish each entry in this clone")
    add("--replace", action="store_true", help="overwrite what is published under their names")
    add("--detach", action="store_true", help="with slurm: submit, and do not wait")

    add = command("status", "show which runs are done, running, waiting, failed or missing")
    add("--out", **SHARED["--out"])
    add("--format", choices=["table", "json"], default="table")

    add = command("prune", "list your entries that newer code has superseded", "--out")
    add("--delete", action="store_true", help="remove them")

    reading = ("--budget", "--results")
    add = command("leaderboard", "show published entries beside yours", "--suite", *reading)
    add("--format", choices=FORMATS, default="table")
    add("--agent", **REPEATED, dest="agents", metavar="ENTRY", help="only this entry; may repeat")
    add("--needs", **REPEATED, help="only agents told nothing, boundaries or task-id; may repeat")
    add("--max-state", metavar="SIZE", help="only agents whose state is no larger, such as 20MB")
    add("--further", action="store_true", help="add the further scores, such as retention")
    add("--statistic", choices=["mean", "iqm"], default="mean", help="iqm: interquartile mean")
    add("--no-published", dest="published", action="store_false", help="your entries alone")
    add("--rename", **REPEATED, nargs=2, metavar=("ENTRY", "NAME"), help="in the table; may repeat")
    add("--column", **REPEATED, dest="columns", metavar="KEY[=TITLE]", help="LaTeX's; may repeat")
    add("--label", help="of the LaTeX table (tab:SUITE-BUDGET)")
    add("--caption", help="of the LaTeX table, in place of the notes on how to read it")

    add = command("site", "write every board as one static website")
    add("--out", type=path, required=True, metavar="DIR", help="the folder to write")
    add("--results", **SHARED["--results"] | {"help": "show these runs of yours too; may repeat"})

    add = command("list", "show the agents and suites, or the details of one")
    add("--agent", help="show where it runs, and its settings")
    add("--suite", help="show its tasks, budgets and agents; with --agent, the settings there")
    add("--budget", **SHARED["--budget"])

    add = command("new-agent", "write a short method to start from")
    add("--whole", action="store_true", help="a whole agent, with a learner of its own")
    add("name", help="such as MyAgent, which is written to my_agent.py")

    add = command("check", "find what would spoil an agent's runs", "--agent", "--set", "--device")
    add("--suite", **USUAL_SUITE)

    add = command("watch", "write a GIF of a kept agent on each task; runs its code")
    add("--agent", required=True, help="an entry's name or id, or a run's id")
    add("--suite", help="if it is kept on several")
    add("--budget", help="likewise")
    add("--sequence", type=int, metavar="N", help="of the run (the first that is kept)")
    add("--seed", type=int, metavar="N", help="likewise")
    add("--position", type=int, metavar="N", help="after which the agent was kept (the last)")
    add("--task", **REPEATED, dest="tasks", metavar="NAME", help="only this task; may repeat")
    add("--steps", type=int, default=300, metavar="N", help="to play on each task (300)")
    add("--results", type=path, default="results", metavar="DIR", help="of your runs (results)")
    add("--out", type=path, default="watch.gif", metavar="FILE", help="the GIF (watch.gif)")

    add = command("compare", "set an entry against another, or against all", *reading)
    add("a", metavar="A", help=f"an entry, {ENTRY}")
    add("b", metavar="B", nargs="?", help="another; without it, every other entry")
    add("--plot", type=path, metavar="FILE", help="without B: write a forest plot too")
    add("--suite", **USUAL_SUITE)
    add("--format", choices=BRIEF_FORMATS, default="table")

    add = command("plot", "draw a figure", *reading)
    add("kind", nargs="?", choices=PLOTS, default="curves")
    add("--suite", **USUAL_SUITE)
    add("--agent", **REPEATED, help=f"an entry to draw, {ENTRY}; may repeat")
    add("--name", help="with diagnostics: the one to draw, such as dormant_share")
    add("--highlight", **REPEATED, metavar="ENTRY", help="make this one stand out; may repeat")
    add("--panels", action=argparse.BooleanOptionalAction, help="one for each entry (over six)")
    add("--smooth", type=int, metavar="N", help="points in a moving average; 1 for none")
    add("--sequence", type=int, metavar="N", help="draw this sequence alone")
    add("--width", type=float, default=3.4, metavar="INCHES", help="3.4, one column, by default")
    add("--out", type=path, metavar="FILE", help="a .png, .svg or .pdf file (KIND.png)")

    add = command(
        "tune",
        "search settings, on seeds of its own",
        "--agent",
        *running,
        "--set",
        makes_runs=True,
    )
    add("--grid", **PAIRS, metavar="KEY=A,B,C", help="values to try; may repeat")
    add("--search", **PAIRS, metavar="KEY=LOW:HIGH[:log]", help="a range for Optuna; may repeat")
    add("--trials", type=int, metavar="N", help="how many settings Optuna tries (20)")
    add("--sequences", **SHARED["--sequences"])
    add("--repeats", type=int, default=3, metavar="N", help="seeds for each sequence (3)")
    add("--first", type=float, default=1, metavar="FRACTION", help="of each life, in whole tasks")

    add = command("calibrate", "measure a suite's scoring constants", *running, makes_runs=True)
    add("--visits", type=int, default=10, metavar="N", help="samples of each task, at least (10)")

    add = command("distances", "measure how far apart a suite's tasks are", "--suite", "--budget")
    add("--format", choices=BRIEF_FORMATS, default="table")

    add = command("submit", "put an entry into a checkout's leaderboards", *reading)
    add("entry", help=ENTRY)
    add("--suite", **USUAL_SUITE)
    add("--authors", required=True)
    add("--link", default="", metavar="URL", help="to the paper or the code")
    add("--description", default="", help="a sentence on the method")
    add("--tuning", default="", help="any tuning beyond what crlbench tune has recorded")
    add("--name", help="publish it under this name")
    add("--to", type=path, default=".", metavar="CHECKOUT", help="a clone of crlbench (.)")
    add("--incomplete", action="store_true", help="publish a part of the official grid, unranked")
    add("--replace", action="store_true", help="overwrite what is published under that name")

    add = command("verify", "recompute and check the published entries")
    add("checkout", nargs="?", type=path, help="a clone of crlbench (., or the installed one)")
    add("--write", action="store_true", help="rewrite the Markdown tables")
    add("--rerun", type=path, metavar="FILE", help="repeat a run of this entry; runs its code")
    return parser
