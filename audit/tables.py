"""Print the tables of docs/reproduction.md from the committed runs."""

import re
from pathlib import Path

import numpy as np
from polars import col

import crlbench
from crlbench.reports.tables import number
from crlbench.scoring.metrics import curve_means, own_scores, score_matrix

GAMES = {"breakout": "Breakout", "space-invaders": "SpaceInvaders", "freeway": "Freeway"}
SUITE = crlbench.load_suite("minatar@1")
PAPER_AGENTS = "reset", "finetune", "pt-dqn", "fame"
# Each variant, and the entries that it is compared with.
VARIANTS = {
    "pt-dqn (evaluate_on=permanent)": ["pt-dqn"],
    "pt-dqn (permanent_rate=0.0)": ["pt-dqn"],
    "multihead (reinitialise=true)": ["multihead", "reset"],
    "largebuffer (reinitialise=true)": ["largebuffer", "reset"],
}


def table(headings, rows, texts=1):
    rule = [":--"] * texts + ["--:"] * (len(headings) - texts)
    lines = ("| " + " | ".join(row) + " |" for row in (headings, rule, *rows))
    return re.sub(r"-(?=\d)", "−", "\n".join(lines))


def reset_over_the_grid(results):
    """Reset ends a sequence as a specialist on its last game, whatever came before."""
    (trained,) = results.runs["tasks"].to_list()
    scores = score_matrix(results).with_columns(
        trained=col("position").replace_strict(dict(enumerate(trained)))
    )
    return [
        np.mean([scores.filter(trained=s[-1], task=game)["score"].mean() for s in SUITE.sequences])
        for game in GAMES
    ]


def smoothed(results):
    """[position, bin]: the authors' curve, a running average of 0.99 an episode, from 0 a task."""
    curves = []
    for visit in results.curves.sort("position", "bin").partition_by("position"):
        average, curve = 0.0, []
        for episodes, score in visit["episodes", "score"].rows():
            averages = score + (average - score) * 0.99 ** np.arange(1, episodes + 1)
            average = averages[-1]
            curve.append(averages.mean())
        curves.append(curve)
    return np.array(curves)


def authors_transfer(runs):
    """(AUC − Reset's) / (the highest point of any method's curve − Reset's AUC), over positions."""
    curves = {name: smoothed(results) for name, results in runs.items()}
    best, reset = np.max(list(curves.values()), axis=(0, 2)), curves["reset"].mean(1)
    return {name: np.mean((one.mean(1) - reset) / (best - reset)) for name, one in curves.items()}


def paper_tables():
    board = crlbench.leaderboard(SUITE, budget="paper", results=[], pairs=[(7, 1)])
    runs = {name: board.find(name).results() for name in PAPER_AGENTS}
    projected = reset_over_the_grid(runs["reset"])
    final = []
    for name, transfer in authors_transfer(runs).items():
        scores = [board.find(name).mean(f"score:{game}") for game in GAMES]
        final.append([f"`{name}`", *(f"{x:.2f}" for x in (*scores, transfer))])
    final.insert(1, ["`reset`, weighted as the grid", *(f"{x:.2f}" for x in projected), ""])
    yield table(["Ours", *GAMES.values(), "Forward transfer"], final)
    visits = []
    for name, results in runs.items():
        pairs = zip(own_scores(results)["own"], curve_means(results, {})["auc"], strict=True)
        visits.append([f"`{name}`", *(f"{own:.1f} ({mean:.1f})" for own, mean in pairs)])
    yield table(["", *(GAMES[game][0] for game in SUITE.sequences[7])], visits)
    yield repeats_table(runs)


def interval(found):
    return "in every pair" if found.low is None else f"[{found.low:.2f}, {found.high:.2f}]"


def repeats_table(runs):
    """FAME on a game that it has just played, against the visits to that game in `runs`."""
    repeats, rows = crlbench.load_results(Path(__file__).parent / "repeats"), []
    for sequence, (game, _) in repeats.runs["sequence", "tasks"].rows():
        results = repeats.where(col("sequence") == sequence)
        visits = [i for i, task in enumerate(SUITE.sequences[7]) if task == game]
        curves = {name: smoothed(one)[visits] for name, one in runs.items()}
        first, again = smoothed(results)
        reset, best = curves["reset"].mean(), max(again.max(), *map(np.max, curves.values()))
        figures = reset, first.mean(), again.mean(), (again.mean() - reset) / (best - reset)
        rows.append([GAMES[game], results.diagnostics["text"][-1], *(f"{x:.2f}" for x in figures)])
    headings = ["", "FAME chose", "Reset", "First visit", "Second visit", "Forward transfer"]
    return table(headings, rows, texts=2)


def audit_tables():
    board = crlbench.leaderboard(SUITE, results=Path(__file__).parent)
    keys = [*(f"score:{game}" for game in GAMES), "average_performance", "forward_transfer"]
    titles = ["Average performance", "Forward transfer"]
    names = dict.fromkeys(
        name for variant, (base, *_) in VARIANTS.items() for name in (base, variant)
    )
    rows = [
        [f"`{name}`", *(number(board.find(name).mean(key)) for key in keys)]
        for name in (*names, "reset", "random")
    ]
    yield table(["", *GAMES.values(), *titles], rows)
    rows = []
    for variant, others in VARIANTS.items():
        for other in others:
            found = (
                one.difference for one in crlbench.compare(board, variant, other).differences[:2]
            )
            cells = [f"{one.value:+.2f} {interval(one)}" for one in found]
            rows.append([f"`{variant}`", f"`{other}`", *cells])
    yield table(["A", "B", *(f"{title}, A − B" for title in titles)], rows, texts=2)


if __name__ == "__main__":
    print(*paper_tables(), *audit_tables(), sep="\n\n")
