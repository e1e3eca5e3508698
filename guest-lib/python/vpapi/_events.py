"""Event sets."""

from __future__ import annotations

import ctypes
import weakref

from ._library import c_string, check, library
from ._reading import Reading, fetch

_NO_SET = -1


class EventSet:
    """Counts events for the thread that starts it, or inside a `with` block."""

    def __init__(self, *events: str) -> None:
        if not events:
            raise ValueError("name at least one event")
        self.events = events
        self.readings: dict[str, Reading] = {}
        """The readings of the latest `read` or `stop`."""
        self._handle = ctypes.c_int(_NO_SET)
        self._values = (ctypes.c_longlong * len(events))()
        check(library().PAPI_create_eventset(ctypes.byref(self._handle)))
        weakref.finalize(self, _destroy, self._handle, self._values)
        for event in events:
            check(library().PAPI_add_named_event(self._handle, c_string(event)))

    def start(self) -> None:
        """Starts counting from zero."""
        check(library().PAPI_start(self._handle))

    def read(self) -> dict[str, Reading]:
        """The counts since the start. Counting goes on."""
        return self._collect(library().PAPI_read(self._handle, self._values))

    def stop(self) -> dict[str, Reading]:
        """Stops counting, and returns the counts since the start."""
        return self._collect(library().PAPI_stop(self._handle, self._values))

    def _collect(self, status: int) -> dict[str, Reading]:
        check(status)
        self.readings = {
            event: fetch(library().PAPIX_get_reading, self._handle, index)
            for index, event in enumerate(self.events)
        }
        return self.readings

    def __enter__(self) -> EventSet:  # noqa: PYI034 (Python 3.9 has no Self)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _destroy(handle: ctypes.c_int, values: object) -> None:
    # Stopping fails if it was not running, which is as good.
    library().PAPI_stop(handle, values)
    library().PAPI_cleanup_eventset(handle)
    library().PAPI_destroy_eventset(ctypes.byref(handle))
