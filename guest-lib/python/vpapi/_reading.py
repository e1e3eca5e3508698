"""Readings, and the clocks that give them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass

from ._library import check, library

# The constants of papi_virt.h.
_EXACT, _ESTIMATE = 0x1, 0x4
_UNLIMITED = (-(2**63), 2**63 - 1)
_GAPS = {
    0: None,
    1: "displaced",
    2: "lost_records",
    3: "broker_lost",
    4: "clock_stepped",
    5: "unplaced",
    6: "implausible",
    7: "no_steal_clock",
    8: "stopped_counter",
    9: "unfollowed",
    10: "throttled",
    11: "resource_limit",
    12: "saturated",
    13: "reset",
    14: "undefined",
}


@dataclass(frozen=True)
class Reading:
    """A value, where it came from, and how far it can be off."""

    value: int
    source: str
    """`pmu`, `vpmu`, `broker`, `kernel` or `program`."""
    exact: bool
    low: int | None
    """The truth is at least this, if anything limits it."""
    high: int | None
    """The truth is at most this, if anything limits it."""
    share: float
    """The share of the time that was counted, from 0 to 1."""
    estimate: bool
    gap: str | None
    """Why a stretch is missing."""


class _Raw(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_uint),
        ("source", ctypes.c_int),
        ("value", ctypes.c_longlong),
        ("low", ctypes.c_longlong),
        ("high", ctypes.c_longlong),
        ("share", ctypes.c_double),
        ("flags", ctypes.c_uint),
        ("gap", ctypes.c_int),
    )


def fetch(function: Callable[..., int], *arguments: object) -> Reading:
    """Calls a function whose last argument is a reading to fill in."""
    raw = _Raw(size=ctypes.sizeof(_Raw))
    check(function(*arguments, ctypes.byref(raw)))
    return Reading(
        value=raw.value,
        source=library().PAPIX_source_name(raw.source).decode(),
        exact=bool(raw.flags & _EXACT),
        low=None if raw.low in _UNLIMITED else raw.low,
        high=None if raw.high in _UNLIMITED else raw.high,
        share=raw.share,
        estimate=bool(raw.flags & _ESTIMATE),
        gap=_GAPS.get(raw.gap, "other"),
    )


def real_time_ns() -> int:
    """Elapsed nanoseconds, from an arbitrary origin."""
    return int(library().PAPI_get_real_nsec())


def virtual_time() -> Reading:
    """Nanoseconds that the calling thread really ran, without steal."""
    return fetch(library().PAPIX_get_virt)


def stolen_time() -> Reading:
    """Nanoseconds that the host took from the calling thread. Raises `Error` if unknown."""
    return fetch(library().PAPIX_get_steal)
