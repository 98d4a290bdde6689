"""Which scores each kind of suite has, with their titles. `metrics.py` computes them."""

from dataclasses import dataclass

from ..core.suite import Suite


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    direction: int = 1  # +1 if higher is better, −1 if lower is


# For each kind of suite: its main scores, the headline first, and those shown on request.
MAIN = {
    "retention": (
        Metric("average_performance", "Average performance"),
        Metric("forward_transfer", "Forward transfer"),
        Metric("forgetting", "Forgetting", -1),
    ),
    "plasticity": (
        Metric("life_performance", "Performance over the life"),
        Metric("late_minus_early", "Late − early"),
        Metric("forward_transfer", "Forward transfer"),
    ),
    "lifetime": (
        Metric("lifetime_score", "Lifetime score"),
        Metric("after_switch", "After a switch"),
        Metric("end_of_task", "End of a task"),
    ),
    "prediction": (
        Metric("lifetime_error", "Lifetime error", -1),
        Metric("after_switch", "After a switch", -1),
        Metric("other_tasks", "Other tasks", -1),
    ),
}
FURTHER = {
    "retention": (
        Metric("retention", "Retention"),
        Metric("jumpstart", "Jumpstart"),
        Metric("consolidation_loss", "Consolidation loss", -1),
        Metric("plasticity", "Plasticity"),
    ),
    "plasticity": (
        Metric("early_tasks", "Early tasks"),
        Metric("late_tasks", "Late tasks"),
        Metric("consolidation_loss", "Consolidation loss", -1),
    ),
    "lifetime": (),
    "prediction": (
        Metric("end_of_task", "End of a task", -1),
        Metric("other_tasks_before", "Other tasks, before end_task", -1),
    ),
}
RAW_FORGETTING = Metric("raw_forgetting", "Raw forgetting", -1)
RAW_LIFE = (
    Metric("raw_life", "All tasks"),
    Metric("raw_early", "Early tasks"),
    Metric("raw_late", "Late tasks"),
)
AUC_GAIN = Metric("auc_gain", "AUC gain")  # forward transfer before its division
CRAFTER_SCORE = Metric("crafter_score", "Crafter score")
ACHIEVEMENTS = "Achievements, in % of training episodes"
DISTANCES = tuple(Metric(kind, kind, -1) for kind in ("cf_q", "cf_kl", "cf_tv", "cf_w2"))


def final_key(task: str) -> str:
    """The column for the raw S[N, task]."""
    return f"score:{task}"


def main_metrics(suite: Suite) -> list[Metric]:
    """The headline first."""
    return [*MAIN[suite.scored_as], *[CRAFTER_SCORE] * bool(suite.achievements)]


def further_metrics(suite: Suite) -> list[Metric]:
    by_success = suite.score == "success" and suite.kind == "retention"
    return [*FURTHER[suite.scored_as], *[AUC_GAIN] * by_success]


def raw_metrics(suite: Suite, tasks: list[str]) -> list[Metric]:
    """The scores that need no constants, where the main ones do."""
    if suite.scored_as == "retention":
        return [*(Metric(final_key(task), task) for task in tasks), RAW_FORGETTING]
    return [*RAW_LIFE] if suite.scored_as == "plasticity" else []


def ranges(suite: Suite) -> dict[str, tuple[float, float]]:
    """The scores that cannot leave a range, where the suite's is a success rate."""
    if suite.score != "success":
        return {}
    rates = ["average_performance", "retention", "jumpstart", *map(final_key, suite.tasks)]
    rates += [metric.key for metric in (*MAIN["lifetime"], *RAW_LIFE)]
    rates += ["life_performance", "early_tasks", "late_tasks"]
    differences = ["forgetting", "raw_forgetting", "consolidation_loss", "auc_gain"]
    differences += ["late_minus_early"]
    return dict.fromkeys(rates, (0.0, 1.0)) | dict.fromkeys(differences, (-1.0, 1.0))


def measure_metrics(suite: Suite, tasks: list[str]) -> dict[str, list[Metric]]:
    """The scores made from a suite's groups and further columns, under the title of their table."""
    groups = {}
    if suite.scored_as == "plasticity" and suite.groups:
        groups["Raw scores over the life, by group"] = [
            Metric(f"group:{name}", name) for name in suite.groups
        ]
    if suite.score == "success" and suite.scored_as == "retention":
        groups["Returns at the end of life"] = [Metric(f"return:{g}", g) for g in tasks]
    if suite.achievements:
        rates = [Metric(f"rate:{name}", name) for name in suite.achievements]
        groups[ACHIEVEMENTS] = rates
    return groups
