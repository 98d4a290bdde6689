"""A suite's constants, as text."""

from ..scoring.constants import Constants
from . import printable
from .tables import MISSING, Cell, Column, Table, number
from .terminal import paragraphs, table_text


def constants_text(constants: Constants) -> str:
    names = ["floor", "training_floor", "reference", "spread", "auc_reset", "ceiling"]
    rows, notes = [], []
    alike: dict[str, list[str]] = {}  # as the tasks of a group are
    for task, found in constants.tasks.items():
        alike.setdefault(repr(found), []).append(task)
    for first, *others in alike.values():
        found = constants.tasks[first]
        task = f"{first} and {len(others)} more" if others else first
        values = (getattr(found, name) for name in names)
        texts = [MISSING if value is None else number(value) for value in values]
        rows.append([Cell(text) for text in (printable(task), *texts, str(found.visits))])
        if found.undefined:
            notes.append(f"Undefined for {printable(task)}: {', '.join(found.undefined)}.")
    headings = [Column(name.replace("_", " ")) for name in (*names, "visits")]
    table = Table("Scoring constants", [Column("Task", False), *headings], rows)
    return "\n".join(filter(None, [table_text(table), paragraphs(notes)]))
