"""Counts instructions, or CPU time where nothing can count those, and marks a region.

vpapi stat -- python3 count.py
"""

import sys

import vpapi


@vpapi.region("add")
def add(count: int) -> int:
    return sum(range(count))


try:
    events = vpapi.EventSet("PAPI_TOT_INS")
except vpapi.Error as cause:
    print(cause, file=sys.stderr)
    events = vpapi.EventSet("perf::TASK-CLOCK")

with events:
    sum(range(1_000_000))
for event, reading in events.readings.items():
    print(f"{event}: {reading.value} from the {reading.source}")

add(1_000_000)
