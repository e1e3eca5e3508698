"""Performance counters and timers that tell the truth inside virtual machines.

>>> with EventSet("perf::TASK-CLOCK") as events:
...     _ = sum(range(100_000))
>>> events.readings["perf::TASK-CLOCK"].source
'kernel'

What cannot be counted raises `Error`, with its cause.
"""

from ._events import EventSet
from ._library import Error
from ._reading import Reading, real_time_ns, stolen_time, virtual_time
from ._regions import region
from ._tables import load

__all__ = [
    "Error",
    "EventSet",
    "Reading",
    "load",
    "real_time_ns",
    "region",
    "stolen_time",
    "virtual_time",
]
