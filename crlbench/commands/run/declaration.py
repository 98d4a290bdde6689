"""What a paper file may say. Whether its names exist is for `plan` to find out."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ...core.files import Declaration
from ...core.settings import Unparsed, as_text
from ...core.suite import Name
from ...results.cards import Line, Link
from ...scoring.statistics import Statistic
from ..tune import FIRST_SEED, combinations

MAX_COMBINATIONS = 1000
Settings = dict[str, Any]


def _with_none(value: Any) -> Any:
    """TOML has no null, so the word stands for it, as it does after --set."""
    return Unparsed(value) if isinstance(value, str) and value.lower() == "none" else value


def _small(grid: dict[str, list[Any]]) -> dict[str, list[Any]]:
    if (count := math.prod(map(len, grid.values()))) > MAX_COMBINATIONS:
        raise ValueError(f"it has {count:,} combinations; the limit is {MAX_COMBINATIONS:,}")
    return grid


Value = Annotated[Any, AfterValidator(_with_none)]
Grid = Annotated[dict[str, Annotated[list[Value], Field(min_length=1)]], AfterValidator(_small)]
Names = Annotated[list[Name], Field(min_length=1)]


def _as_list(tune: Any) -> Any:
    """A grid is short for the list of its combinations."""
    if not isinstance(tune, dict):
        return tune
    if not tune or not all(isinstance(values, list) and values for values in tune.values()):
        raise ValueError("give each setting a list of values, as in { rate = [0.1, 0.3] }")
    return combinations(_small(tune))


def _colour(text: str) -> str:
    from matplotlib.colors import is_color_like

    if not is_color_like(text):
        raise ValueError('it should be a colour such as "#0072B2" or "crimson"')
    return text


class TuningRules(Declaration):
    seeds: list[Annotated[int, Field(ge=FIRST_SEED)]] = [FIRST_SEED + i for i in range(3)]
    sequences: list[int] | None = None  # the suite's default one
    first: Annotated[float, Field(gt=0, le=1)] = 1
    trials: Annotated[int, Field(ge=1)] | None = None  # that every tuned agent must have


class SuiteTable(Declaration):
    suite: str | None = None  # by default, the table's key
    budget: str = "quick"
    sequences: list[int] | None = None  # by default, those of the official grid
    seeds: list[int] | None = None  # likewise
    tuning: TuningRules = TuningRules()


class CardTable(Declaration):
    authors: Line | None = None
    link: Link | None = None
    description: Line | None = None
    tuning: Line | None = None  # beyond what the file itself does


class AgentTable(CardTable):
    agent: str | None = None  # by default, the table's key
    published: Name | None = None  # an entry of the public board, in place of an agent
    name: Name | None = None  # in tables and figures, and on its card
    stored_as: Name | None = None  # evaluate's --name, which is part of an entry's identity
    colour: Annotated[str, AfterValidator(_colour)] | None = None
    suites: Names | None = None
    settings: dict[str, Value] = {}
    grid: Grid = {}
    tune: Annotated[
        list[dict[str, Value]], Field(max_length=MAX_COMBINATIONS), BeforeValidator(_as_list)
    ] = []

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        own = {"agent", "stored_as", "settings", "grid", "tune"} & self.model_fields_set
        if self.published and own:
            raise ValueError(f"a published entry is taken as it is, so it cannot have {min(own)}")
        keys = [*self.settings, *self.grid, *{key for one in self.tune for key in one}]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise ValueError(f"give {twice[0]} in only one of settings, grid and tune")
        return self

    def variants(self, key: str) -> list[tuple[str, Settings]]:
        """The name and the settings of each point of its grid."""
        name = self.name or key
        return [(_named(name, point), self.settings | point) for point in combinations(self.grid)]


def _named(name: str, point: Mapping[str, Any]) -> str:
    """A value takes the place of its {setting}, or else goes in brackets."""
    rest = []
    for key, value in point.items():
        text = value if isinstance(value, str) else as_text(value)
        if f"{{{key}}}" in name:
            name = name.replace(f"{{{key}}}", text)
        else:
            rest.append(f"{key}={text}")
    return f"{name} ({', '.join(rest)})" if rest else name


class Output(Declaration):
    file: Annotated[Line, Field(min_length=1)]
    suite: str | None = None  # needed if the file has several
    agents: Names | None = None  # by their keys or their names


class TableOutput(Output):
    columns: list[Line] = []  # these three are for LaTeX
    label: Line | None = None
    caption: Line | None = None
    statistic: Statistic = "mean"


class FigureOutput(Output):
    kind: str = "curves"
    sequence: int | None = None
    width: float = 3.4
    name: str | None = None  # of a diagnostic
    smooth: int | None = None
    panels: bool | None = None
    latex: bool = False  # write a figure environment beside it, with its caption
    highlight: Annotated[
        list[Name], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)
    ] = []


class Paper(Declaration):
    suites: Annotated[dict[Name, SuiteTable], Field(min_length=1)]
    agents: Annotated[dict[Name, AgentTable], Field(min_length=1)]
    cards: CardTable = CardTable()  # for the agents that do not say otherwise
    tables: list[TableOutput] = []
    figures: list[FigureOutput] = []
