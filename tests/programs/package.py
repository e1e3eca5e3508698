"""Does the same work under an event set and in regions, and prints the set's count."""

from collections.abc import Callable, Iterator

import vpapi


def work() -> int:
    return sum(range(100_000))


@vpapi.region("thrice")
def decorated() -> int:
    """Its documentation."""
    return work()


@vpapi.region("failing")
def failing() -> None:
    raise KeyError("from inside")


def generator() -> Iterator[int]:
    yield 1


def refusal(kind: type[Exception], call: Callable[[], object]) -> str:
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__} was raised")


work()
with vpapi.EventSet("PAPI_TOT_INS") as events:
    work()
reading = events.readings["PAPI_TOT_INS"]
assert reading.source == "broker" and reading.gap is None, reading
assert reading.low is not None and reading.low <= reading.value, reading
print(reading.value)

with vpapi.region("once"):
    work()
assert [decorated() for _ in range(3)] == [4_999_950_000] * 3
assert decorated.__doc__ == "Its documentation."
assert vpapi.virtual_time().value > 0 and vpapi.stolen_time().source == "broker"

assert "from inside" in refusal(KeyError, failing)
assert "PAPI_TOT_INZ" in refusal(vpapi.Error, lambda: vpapi.EventSet("PAPI_TOT_INZ"))
assert "null" in refusal(ValueError, lambda: vpapi.region("a\0b"))
assert "generator" in refusal(TypeError, lambda: vpapi.region("lazy")(generator))
