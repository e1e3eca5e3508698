"""Run records as lists of flat rows."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ._library import Error

Row = dict[str, Any]


def _figures(values: Mapping[str, Row], **keys: object) -> Iterator[Row]:
    for name, figure in values.items():
        doubts = ("low", "estimate", "share", "gap")
        exact = not any(key in figure for key in doubts)
        bound = figure["value"] if exact else None
        yield {
            **keys,
            "name": name,
            "value": figure["value"],
            "low": figure.get("low", bound),
            "high": figure.get("high", bound),
            "exact": exact,
            "source": figure["source"],
        }


def _timeline(timeline: Row, run: int) -> Iterator[Row]:
    ends = timeline.get("end_ns", [])
    for index, (start, end) in enumerate(zip([0, *ends], ends)):
        columns = {name: own[index] for name, own in timeline["series"].items()}
        yield {"run": run, "start_ns": start, "end_ns": end, **columns}


def _read(path: Path) -> Row:
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {error}") from error
    if not isinstance(record, dict) or record.get("format") != "vpapi-run":
        raise Error(f"{path} is not a run record")
    if record.get("version") != 1:
        raise Error(f"{path} has version {record.get('version')}, and this reads 1")
    return record


def load(path: str | os.PathLike[str]) -> dict[str, list[Row]]:
    """A record of `vpapi stat`, as tables that `pandas.DataFrame` accepts.

    The tables are `values`, `metrics`, `regions`, `ranks`, `threads` and `timeline`.
    What is unknown has no row.
    """
    names = ("values", "metrics", "regions", "ranks", "threads", "timeline")
    tables: dict[str, list[Row]] = {name: [] for name in names}
    try:
        for number, run in enumerate(_read(Path(path))["runs"]):
            tables["values"] += _figures(run["values"], run=number)
            tables["metrics"] += _figures(run.get("metrics", {}), run=number)
            for name, values in run.get("regions", {}).items():
                tables["regions"] += _figures(values, run=number, region=name)
            for own in run.get("ranks", []):
                keys = {"run": number, "rank": own["rank"], "host": own["host"]}
                tables["ranks"] += _figures(own["values"], **keys)
            tables["threads"] += ({"run": number, **t} for t in run.get("threads", []))
            tables["timeline"] += _timeline(run.get("timeline", {}), number)
    except (LookupError, TypeError, AttributeError) as error:
        raise Error(f"{path} is damaged: {error!r}") from error
    return tables
