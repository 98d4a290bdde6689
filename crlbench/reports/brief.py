"""A short report of paragraphs and tables, for the terminal or as Markdown."""

from ..core.errors import unknown
from . import BRIEF_FORMATS, printable
from .markdown import escape, table_markdown
from .tables import Table
from .terminal import paragraphs, table_text


def brief(format: str, *parts: str | Table) -> str:
    """JSON is for each report to write itself."""
    if format not in BRIEF_FORMATS:
        raise unknown("format", format, BRIEF_FORMATS)

    def written(part: str | Table) -> str:
        if isinstance(part, Table):
            return table_markdown(part) if format == "markdown" else table_text(part)
        return escape(printable(part)) if format == "markdown" else paragraphs([printable(part)])

    return "\n\n".join(map(written, parts)) + "\n"
