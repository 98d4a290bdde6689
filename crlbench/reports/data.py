"""CSV and JSON, for other programs: one flat record an entry, with numbers unrounded."""

import csv
import io
import json
import math
from typing import Any

from ..scoring.board import Board, Row
from ..scoring.catalogue import DISTANCES, MAIN


def records(board: Board) -> list[dict[str, Any]]:
    return [_record(board, row) for row in board.rows]


def _record(board: Board, row: Row) -> dict[str, Any]:
    record = {
        "rank": row.rank,
        "rank_best": row.rank_best,
        "rank_worst": row.rank_worst,
        "agent": row.label,
        "needs": row.fact("needs"),
        "runs": len(row.scores),
        "status": row.status,
        "control": row.control,
        "published": row.published,
        "statistic": board.statistic,
    }
    shown = [*board.metrics, *MAIN["retention"], *board.further_metrics, *board.raw_metrics]
    shown += [metric for group in board.measures.values() for metric in group]
    for key in dict.fromkeys(metric.key for metric in shown):
        found = row.estimate(key, board.statistic)
        for suffix, part in {"": "value", "_se": "error", "_low": "low", "_high": "high"}.items():
            record[key + suffix] = getattr(found, part, None)
    costs = ["steps", "seconds", "cpu_seconds", "updates", "parameters", "state_bytes"]
    record |= {key: row.mean(key) for key in [*(metric.key for metric in DISTANCES), *costs]}
    record["num_envs"] = row.fact("num_envs") or board.suite.budget(board.budget).num_envs
    facts = ["suite", "suite_version", "budget", "task_length", "entry_id", "settings", "tuning"]
    record |= {key: row.fact(key) for key in facts}
    return record | {key: getattr(row.card, key, None) for key in ("authors", "link", "command")}


def board_json(board: Board) -> str:
    def plain(key: str, value: Any) -> Any:
        if key in ("settings", "tuning"):
            return json.loads(value)
        return None if isinstance(value, float) and not math.isfinite(value) else value

    entries = [{key: plain(key, value) for key, value in one.items()} for one in records(board)]
    return json.dumps(entries, indent=2) + "\n"


def board_csv(board: Board) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if formula else value

    rows, out = records(board), io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(rows[0] if rows else ["rank", "agent"])
    writer.writerows(map(inert, row.values()) for row in rows)
    return out.getvalue()
