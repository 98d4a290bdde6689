"""`list`: what is installed, by family, and the details of one suite or one agent."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Mapping

from ..core.catalogue import Form, agents_for, find_agent, list_agents, load_agent
from ..core.settings import EMPTY, needs_of, resolve
from ..core.suite import Suite
from ..core.suite_files import list_suites, load_suite
from ..reports import printable

WIDTH = 80
USUAL_SUITE = "minatar"
MAX_TASKS = 12  # that are named
OTHERS = "Others"
# By the folder of their files. Every other built-in suite is for deep RL.
SUITE_FAMILIES = {"pt": "Permanent/Transient", "ptd": "Preferential TD"}


def catalogue_text() -> str:
    agents, suites = defaultdict(list), defaultdict(list)
    for name, forms in list_agents().items():
        agents[forms[0].family if forms and forms[0].family else OTHERS].append(name)
    for suite in list_suites():
        family = SUITE_FAMILIES.get(suite.path.parent.name, "Deep RL")
        suites[OTHERS if suite.roots else family].append(suite.name)
    parts = []
    for title, families in {"Agents": agents, "Suites": suites}.items():
        order = sorted(families, key=lambda family: (family == OTHERS, family))
        parts.append(_facts(title, {key: ", ".join(families[key]) for key in order}, 20))
    return "\n".join(
        [*parts, "For more: crlbench list --suite NAME, or crlbench list --agent NAME"]
    )


def suite_text(name: str) -> str:
    suite = load_suite(name)
    tasks, lengths = list(suite.tasks), sorted({len(one) for one in suite.sequences})
    more = f" and {len(tasks) - MAX_TASKS} more" * (len(tasks) > MAX_TASKS)
    facts = {
        "tasks": ", ".join(tasks[:MAX_TASKS]) + more,
        "sequences": f"{len(suite.sequences)}, of length {' or '.join(map(str, lengths))}",
        "score": suite.score,
    }
    if suite.extra:
        facts["needs"] = f'pip install ".[{suite.extra}]", in a clone of crlbench'
    kin = (one for one in list_suites(every_version=True) if one.name == suite.name)
    if versions := [f"{one.name}@{one.version}" for one in kin if one.version != suite.version]:
        facts["other versions"] = ", ".join(versions)
    budgets = {key: _budget_text(suite, key) for key in suite.budgets}
    actions, known = _actions(suite), list_agents()
    agents = {
        agent: next(form.summary for form in known[agent] if form.fits(suite, actions))
        for agent in agents_for(suite, actions)
    }
    title = ": ".join(filter(None, [f"{suite.name} (v{suite.version})", suite.description]))
    return "\n\n".join(
        [_facts(title, facts), _facts("Budgets", budgets), _facts("Agents that fit", agents)]
    )


def _budget_text(suite: Suite, name: str) -> str:
    budget, sequences = suite.budget(name), suite.sequences_at(name)
    parallel = f", in {budget.num_envs:,} environments at once" * (budget.num_envs > 1)
    grid = f"{_count(len(sequences), 'sequence')} × {_count(len(budget.seeds), 'seed')}"
    tasks = _count(max(map(len, sequences)), "task")
    return f"{tasks} of {budget.length:,} {budget.unit}{parallel}; {grid}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def agent_text(agent: str, name: str | None, budget: str) -> str:
    """Neither the agent nor an environment is built, since that imports much more."""
    forms: list[Form] = list_agents().get(agent, [])
    fitting = [
        suite.name
        for suite in (list_suites() if forms else ())
        if any(form.fits(suite, suite.actions) for form in forms)
    ]
    suite = load_suite(
        name or (USUAL_SUITE if USUAL_SUITE in fitting or not fitting else fitting[0])
    )
    suite.budget(budget)
    code = load_agent(find_agent(agent, suite, _actions(suite)), suite)
    cls = code.load()
    settings = resolve(cls, f"{suite.preset_name}/{budget}", {}, f"{suite.name}/{budget}")
    summary = next((x.summary for x in forms if x.fits(suite, _actions(suite))), "")
    facts = {"told": needs_of(cls, settings)} | ({"fits": ", ".join(fitting)} if fitting else {})
    values = {key: "(required)" if x is EMPTY else json.dumps(x) for key, x in settings.items()}
    where = f"on {suite.full_name} at {budget}"
    return "\n\n".join(
        [
            _facts(": ".join(filter(None, [code.name, summary])), facts),
            _facts(f"Settings {where}", values) if values else f"It has no settings {where}.",
        ]
    )


def _actions(suite: Suite) -> str | None:
    if suite.actions or suite.goal == "prediction":
        return suite.actions
    from ..jobs.planning import action_kind
    from ..training.building import describe

    return action_kind(describe(suite))


def _facts(title: str, facts: Mapping[str, str], least: int = 0) -> str:
    """A title, and under it each key with its text in a column."""
    room = max([least, *map(len, facts)]) + 1
    lines = _wrapped(title, "", "  ")
    for key, text in facts.items():
        lines += _wrapped(text, printable(f"  {key:{room}} "), " " * min(room + 3, WIDTH // 2))
    return "\n".join(lines)


def _wrapped(text: str, first: str, rest: str) -> list[str]:
    return textwrap.TextWrapper(WIDTH, first, rest, break_on_hyphens=False).wrap(printable(text))
