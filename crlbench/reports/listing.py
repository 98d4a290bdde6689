"""What is installed, an agent's settings, and a suite's constants, as text."""

import json

from ..core.catalogue import agents_for, list_agents
from ..core.suite_files import list_suites, load_suite
from ..scoring.constants import Constants
from . import printable
from .tables import MISSING, Cell, Column, Table, number
from .terminal import paragraphs, table_text


def _text_table(title: str, headings: list[str], rows: list[list[str]]) -> str:
    cells = [[Cell(printable(text)) for text in row] for row in rows]
    return table_text(Table(title, [Column(heading, False) for heading in headings], cells))


def catalogue_text() -> str:
    agents = [
        [name, "; ".join(dict.fromkeys(form.summary for form in forms)) or "from another package"]
        for name, forms in list_agents().items()
    ]
    suites = [
        paragraphs([f"{suite.name} (v{suite.version}): {suite.description}"])
        + f"\n  budgets: {', '.join(suite.budgets)}\n"
        + paragraphs([f"agents: {', '.join(agents_for(suite, suite.actions))}"], indent=2)
        for suite in list_suites()
    ]
    return "\n\n".join([_text_table("Agents", ["Name", "What it does"], agents), "Suites", *suites])


def settings_text(agent: str, suite: str, budget: str) -> str:
    from ..jobs.planning import make_entry

    entry = make_entry(agent, load_suite(suite), budget, device="cpu")
    title = printable(f"{entry.label} on {entry.suite.name} at {budget} (needs {entry.needs})")
    rows = [[key, json.dumps(value)] for key, value in entry.settings.items()]
    return _text_table(title, ["Setting", "Value"], rows) if rows else f"{title} has no settings."


def constants_text(constants: Constants) -> str:
    names = ["floor", "training_floor", "reference", "spread", "auc_reset", "ceiling"]
    rows, notes = [], []
    for task, found in constants.tasks.items():
        values = (getattr(found, name) for name in names)
        texts = [MISSING if value is None else number(value) for value in values]
        rows.append([Cell(text) for text in (printable(task), *texts, str(found.visits))])
        if found.undefined:
            notes.append(f"Undefined for {printable(task)}: {', '.join(found.undefined)}.")
    headings = [Column(name.replace("_", " ")) for name in (*names, "visits")]
    table = Table("Scoring constants", [Column("Task", False), *headings], rows)
    return "\n".join(filter(None, [table_text(table), paragraphs(notes)]))
