"""A suite's declaration: its tasks, sequences, budgets and rules of evaluation."""

import contextlib
import sys
from importlib.metadata import EntryPoint
from importlib.util import decode_source
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from .errors import UsageError, unknown
from .files import Declaration, digest, one_line, slug
from .libraries import is_users
from .provenance import note_environment
from .randomness import isolated
from .remembered import files_behind, forget
from .task import Task, declared_limit, require_drifting
from .user_code import Source
from .values import Values
from .watching import Watch

MAX_STEPS = 10**10
STEP_LIMIT = 1000  # of an evaluation episode, where neither the suite nor the environment has one
# Keys of an environment's step info.
RAW_REWARD = "crlbench/raw_reward"  # is scored, where the agent's reward is clipped
LIFE_LOST = "crlbench/life_lost"  # the agent sees a termination, but the scored episode goes on
SUCCESS_KEYS = "success", "is_success"
DATA = "(data)"  # the name of the data's hash, within the suite's
RESERVED = "run_id position task bin start end episodes stage episode score length return".split()  # noqa: SIM905
Name = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(one_line)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Parallel = Annotated[int, Field(ge=1, le=65_536)]
Sequence = Annotated[list[Name], Field(min_length=1, max_length=1000)]
Sequences = Annotated[list[Sequence], Field(min_length=1, max_length=1000)]
# Seeds from 1,000 up are kept for calibration and tuning.
OfficialSeed = Annotated[int, Field(ge=0, lt=1000)]
Score = Literal["return", "discounted-return", "success", "reward-per-step", "rmsve", "mse"]


class Evaluation(Declaration):
    episodes: Annotated[int, Field(ge=0, le=10_000)] = 20
    max_steps: Steps | None = None  # by default, each environment's own limit
    # Which tasks of its sequence a run is evaluated on, after each position.
    tasks: Literal["all", "seen", "current"] = "all"


class Budget(Declaration):
    steps_per_task: Steps  # over all its environments; a cap, if a task lasts a number of episodes
    num_envs: Parallel = 1
    episodes_per_task: Steps | None = None
    evaluation: Evaluation | None = None  # replaces the suite's, but for `tasks` if it names none
    sequences: Sequences | None = None  # replace the suite's
    seeds: Annotated[list[OfficialSeed], Field(min_length=1)] = [1, 2, 3]

    @property
    def unit(self) -> str:
        return "episodes" if self.episodes_per_task else "steps"

    @property
    def length(self) -> int:
        return self.episodes_per_task or self.steps_per_task


class Data(Declaration):
    """Files that every task reads. Its environments get `data`, the path, if there is one."""

    digest: str  # module:function, which checks the files at a path and gives their hash
    path: str | None = None  # from the suite's folder


class Suite(Declaration):
    name: Name
    version: Annotated[int, Field(ge=1)]
    description: str = ""
    note: str = ""  # shown under every table
    presets: Name | None = None  # the installed suite whose presets agents take
    extra: str | None = None  # of crlbench, which installs its environments
    # What the suite ranks by: average performance, the lifetime mean score, or that of the error.
    kind: Literal["retention", "lifetime", "prediction"] = "retention"
    score: Score = "return"
    achievements: list[Name] = []  # keys of the info at an episode's end, shown as rates
    discount: Annotated[float, Field(ge=0, le=1)] = 0.99
    bins: Annotated[int, Field(ge=1, le=1000)] = 20
    info: list[str] = []  # keys of the environment's info that agents may see
    actions: Literal["discrete", "continuous"] | None = None  # lets `list` skip the environments
    switch: Literal["cut", "in-place"] = "cut"
    drift: list[Name] = []  # attributes that move over a task, from the last task's values
    vectorised: bool = False  # its environments are Gymnasium vector environments
    pickles: bool = False  # they come back from a pickle exactly as they were
    run_seed: str | None = None  # their keyword for a seed that lasts a run, evaluation included
    data: Data | None = None
    sequences: Sequences
    default_sequence: Annotated[int, Field(ge=0)] = 0
    tasks: dict[Name, Task]
    groups: dict[Name, Sequence] = {}  # of equally hard tasks, which share their constants
    evaluation: Evaluation = Evaluation()
    budgets: Annotated[dict[Name, Budget], Field(min_length=1)]
    _path: Path = PrivateAttr()
    _source: str = PrivateAttr()
    _beside: list[str] = PrivateAttr(default_factory=list)
    _data_hash: dict[str, str] = PrivateAttr(default_factory=dict)
    _data_path: Path | None = PrivateAttr(None)
    _is_default: bool = PrivateAttr(True)
    _preset_name: str = PrivateAttr("")
    _learned: dict[str, dict[str, Any]] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for sequences in (self.sequences, *map(self.sequences_at, self.budgets)):
            for name in (name for sequence in sequences for name in sequence):
                if name not in self.tasks:
                    raise unknown("task in sequences:", name, self.tasks)
            if self.default_sequence >= len(sequences):
                raise ValueError(f"default_sequence must be under {len(sequences)}")
        if (self.kind == "prediction") != (self.score in ("rmsve", "mse")):
            raise ValueError('score is "rmsve" or "mse" in a prediction suite, and only there')
        for name, budget in self.budgets.items():
            if self.kind == "retention" and not self.rules(name).episodes:
                raise ValueError('evaluation needs episodes, unless kind = "lifetime"')
            if self.kind == "prediction" and self.rules(name).tasks != "all":
                raise ValueError('evaluation.tasks must be "all" in a prediction suite')
            current = self.rules(name).tasks == "current"
            if self.kind == "retention" and current != (self.scored_as == "plasticity"):
                raise ValueError(
                    'tasks = "current" changes what the suite ranks by, so it belongs in '
                    f"[evaluation], and budgets.{name} cannot differ"
                )
            if len(set(budget.seeds)) < len(budget.seeds):
                raise ValueError(f"budgets.{name}.seeds repeats a seed")
            if budget.steps_per_task % budget.num_envs:
                raise ValueError(f"budgets.{name}.steps_per_task must be a multiple of num_envs")
            if budget.episodes_per_task and (
                budget.num_envs > 1 or self.score == "reward-per-step"
            ):
                raise ValueError(f"budgets.{name} must count steps, not episodes, in this suite")
            if self.score == "reward-per-step" and self.rules(name).episodes:
                raise ValueError('"reward-per-step" needs evaluation.episodes = 0')
        if self.drift and self.kind == "prediction":
            raise ValueError("a prediction suite cannot drift, since its true values are fixed")
        for path in self.drift:
            require_drifting(path, self.tasks)
        grouped = [task for group in self.groups.values() for task in group]
        for name in grouped:
            if name not in self.tasks:
                raise unknown("task in groups:", name, self.tasks)
            if grouped.count(name) > 1:
                raise ValueError(f"groups names the task {name!r} twice")
        if taken := set(self.achievements) & set(RESERVED):
            raise ValueError(f"an achievement cannot be named {taken.pop()!r}")
        return self

    @property
    def path(self) -> Path:
        return self._path

    @property
    def source(self) -> str:
        """What to type after --suite."""
        return self._source

    @property
    def full_name(self) -> str:
        """Its name, with @VERSION unless it is the default version."""
        return self.name if self._is_default else f"{self.name}@{self.version}"

    def board_folder(self, root: Path, budget: str) -> Path:
        """Where its published entries lie, in a leaderboards folder."""
        return root / (slug(self.name) + self.full_name.removeprefix(self.name)) / slug(budget)

    @property
    def sources(self) -> list[Source]:
        """The environment modules that lie beside a user's suite."""
        found = (Source.beside(module, self.path.parent) for module in self._beside)
        return [source for source in found if source]

    @property
    def roots(self) -> dict[str, Path]:
        """For a `Watch`. A built-in environment needs none, since its suite has a version."""
        built_in = all(task.built_in for task in self.tasks.values())
        return {} if built_in else {"environment": self.path.parent}

    def find_modules(self) -> None:
        """Let the modules that lie beside it be imported, in place of another suite's."""
        folder = str(self.path.parent)
        for module in self._beside:
            file = getattr(sys.modules.get(top := module.partition(".")[0]), "__file__", None)
            if file and is_users(top) and not Path(file).resolve().is_relative_to(folder):
                kin = (one for name, one in sys.modules.items() if name.partition(".")[0] == top)
                forget(
                    files_behind([Path(x) for one in kin if (x := getattr(one, "__file__", ""))])
                )
            if folder not in sys.path or top not in sys.modules:
                sys.path[:] = [folder, *(other for other in sys.path if other != folder)]

    def examine(self, task: str, watch: Watch) -> Values:
        """Build the task under an open watch, and note the code behind it and its step limit."""
        self.find_modules()
        with isolated(0), contextlib.redirect_stdout(sys.stderr):
            env = self.tasks[task].make(self.arguments(0), 1 if self.vectorised else None)
            with contextlib.closing(env):
                self.learned(task)["limit"] = declared_limit(env)
                if not self.roots:
                    return Values()
                with contextlib.suppress(Exception):  # a faulty reset is for the trial to name
                    env.reset(seed=0)
                return note_environment(watch, env, self.tasks[task].modules)

    @property
    def modules(self) -> list[str]:
        """Every module that its tasks name, for their environments or their wrappers."""
        return sorted({module for task in self.tasks.values() for module in task.modules})

    @property
    def preset_name(self) -> str:
        """The name that presets go by. It is empty if the suite is unrelated to any installed."""
        return self._preset_name

    @property
    def info_keys(self) -> list[str]:
        """All that is read from an environment's step info."""
        success = SUCCESS_KEYS if self.score == "success" else ()
        return [RAW_REWARD, LIFE_LOST, *success, *self.info, *self.achievements]

    def learned(self, task: str) -> dict[str, Any]:
        """What building and trying the task has shown. Copies of the suite share it."""
        return self._learned.setdefault(repr(self.tasks[task]), {})

    def arguments(self, run_seed: int) -> dict[str, Any]:
        """What every environment gets beside its task's kwargs."""
        data = {"data": str(self._data_path)} if self._data_path else {}
        return ({self.run_seed: run_seed} if self.run_seed else {}) | data

    @property
    def needs_limits(self) -> bool:
        """Whether any budget leaves the length of its evaluations to the environments."""
        return any(map(self._leaves_limit, self.budgets))

    def _leaves_limit(self, budget: str) -> bool:
        rules = self.rules(budget)
        return self.goal == "control" and rules.episodes > 0 and rules.max_steps is None

    def declared_limit(self, task: str) -> int | None:
        """The environment's own step limit, for which it is built once."""
        if "limit" not in self.learned(task):
            with Watch(self.roots) as watch:
                self.examine(task, watch)
        return self.learned(task)["limit"]

    def step_limit(self, task: str) -> int:
        """Where evaluation stops by default. An environment with a lower limit stops by itself."""
        return max(self.declared_limit(task) or 0, STEP_LIMIT)

    @property
    def measures(self) -> list[str]:
        """The columns that its curves and evaluations have beside `score`."""
        return ["return"] * (self.score == "success") + self.achievements

    @property
    def parallel(self) -> bool:
        return any(budget.num_envs > 1 for budget in self.budgets.values())

    @property
    def goal(self) -> Literal["control", "prediction"]:
        return "prediction" if self.kind == "prediction" else "control"

    @property
    def scored_as(self) -> Literal["retention", "plasticity", "lifetime", "prediction"]:
        """Its kind, except that retention cannot be scored from the current task alone."""
        current = self.kind == "retention" and self.evaluation.tasks == "current"
        return "plasticity" if current else self.kind

    def budget(self, name: str) -> Budget:
        if name not in self.budgets:
            raise unknown(f"budget of {self.name}:", name, self.budgets)
        return self.budgets[name]

    def rules(self, budget: str) -> Evaluation:
        own = self.budget(budget).evaluation or self.evaluation
        if "tasks" in own.model_fields_set or own.tasks == self.evaluation.tasks:
            return own
        return own.model_copy(update={"tasks": self.evaluation.tasks})

    def sequences_at(self, budget: str) -> list[list[str]]:
        return self.budget(budget).sequences or self.sequences

    def tasks_at(self, budget: str) -> list[str]:
        """The tasks that the budget's sequences visit, in the order of their declaration."""
        visited = {task for sequence in self.sequences_at(budget) for task in sequence}
        return [task for task in self.tasks if task in visited]

    def group_of(self, task: str) -> list[str]:
        """The tasks whose constants are measured together with this one's, itself included."""
        return next((group for group in self.groups.values() if task in group), [task])

    def bin_edges(self, budget: str) -> list[int]:
        """Where a task's bins start and end, in the budget's unit."""
        stride = self.budget(budget).num_envs
        strides = self.budget(budget).length // stride
        bins = min(self.bins, strides)
        return [b * strides // bins * stride for b in range(bins + 1)]

    def grid(self, budget: str) -> list[tuple[int, int]]:
        """The official (sequence, seed) pairs."""
        sequences = range(len(self.sequences_at(budget)))
        return [(sequence, seed) for seed in self.budget(budget).seeds for sequence in sequences]

    def fingerprint(self, budget: str) -> str:
        """A hash of all in its declaration and its data that affects scores."""
        return self._fingerprint(budget, {})

    def is_behind(self, stored_hash: str, budget: str) -> bool:
        """Whether results with this hash were made on the suite as it is.

        In those of 0.2.0, the hash also holds the text of the modules beside the suite.
        """
        if stored_hash == self.fingerprint(budget):
            return True
        texts = {}
        for source in self.sources:
            with contextlib.suppress(SyntaxError, ValueError):
                files = source.scan()[0].values()
                texts[source.module] = digest(sorted(decode_source(x.read_bytes()) for x in files))
        return stored_hash == self._fingerprint(budget, texts)

    def _fingerprint(self, budget: str, further: dict[str, str]) -> str:
        cosmetic = {"description", "actions", "default_sequence", "budgets", "evaluation"}
        cosmetic |= {"note", "extra", "pickles", "data", "presets"}
        sizes = self.budget(budget)
        return digest(
            self.model_dump(exclude=cosmetic, exclude_defaults=True)
            | sizes.model_dump(include={"num_envs", "sequences"}, exclude_defaults=True),
            (sizes.steps_per_task, sizes.episodes_per_task),
            self._hashed_rules(budget),
            *sorted((self._data_hash | further).items()),
        )

    def _hashed_rules(self, budget: str) -> dict[str, Any]:
        """The rules of evaluation, with a step limit only where it is not STEP_LIMIT."""
        rules = self.rules(budget).model_dump(exclude_defaults=True)
        if rules.get("max_steps") == STEP_LIMIT:
            del rules["max_steps"]
        for task in self.tasks if self._leaves_limit(budget) else ():
            # Results must open even where their environment is not installed.
            with contextlib.suppress(Exception):
                if (limit := self.step_limit(task)) > STEP_LIMIT:
                    rules.setdefault("limits", {})[task] = limit
        return rules

    def require_same_data(self) -> None:
        """A run may start long after the data was hashed, and must not carry a stale hash."""
        if self._data_path and self._digest(self._data_path) != self._data_hash[DATA]:
            raise UsageError(f"The data at {self._data_path} changed during the command.")

    def read_data(self, path: Path) -> str:
        """Take its data from this path, and give the data's hash."""
        self._data_path, self._data_hash[DATA] = path.resolve(), self._digest(path)
        return self._data_hash[DATA]

    def _digest(self, path: Path) -> str:
        assert self.data is not None
        if not path.exists():
            raise UsageError(f"There is no data at {path}.")
        try:
            check = EntryPoint("", self.data.digest, "").load()
        except (ImportError, AttributeError) as error:
            raise UsageError(f"{self.path}: cannot load data.digest: {error}") from None
        return check(path)

    def moved_to(self, folder: Path) -> Self:
        """A copy whose environment modules lie in this folder."""
        moved = self.model_copy()
        moved._path = folder / self.path.name
        return moved

    def with_steps(self, budget: str, steps: int) -> Self:
        """An unofficial copy, whose tasks last `steps` steps, rounded up to suit `num_envs`."""
        steps += -steps % self.budget(budget).num_envs
        return self.with_budget(budget, steps_per_task=steps, episodes_per_task=None)

    def with_budget(self, budget: str, **changes: Any) -> Self:
        """A copy in which this budget is changed."""
        changed = self.budget(budget).model_copy(update=changes)
        return self.model_copy(update={"budgets": self.budgets | {budget: changed}})

    def with_sequences(self, budget: str, sequences: list[list[str]]) -> Self:
        changes = {"sequences": sequences, "default_sequence": 0}
        return self.with_budget(budget, sequences=None).model_copy(update=changes)
