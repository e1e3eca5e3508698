"""Finding and calling libpapi."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

_FILE = "libpapi.so.7.0"
_VERSION = 7 << 24


class Error(Exception):
    """A call failed. The message is its cause, and `code` is PAPI's, if it has one."""

    def __init__(self, cause: str, code: int | None = None) -> None:
        super().__init__(cause)
        self.code = code


def _find() -> str:
    if folder := os.environ.get("VPAPI_LIB"):
        return str(Path(folder, _FILE).absolute())
    package = Path(__file__).resolve().parent
    # In a wheel, then in an installation, and otherwise wherever the loader looks.
    places = (package / _FILE, package.parent.parent / "lib" / _FILE)
    return next((str(path) for path in places if path.exists()), _FILE)


@functools.cache
def library() -> ctypes.CDLL:
    """vpapi's libpapi, loaded and initialised at its first use."""
    path = _find()
    advice = "set VPAPI_LIB to the folder with vpapi's libpapi"
    try:
        papi = ctypes.CDLL(path)
    except OSError as error:
        raise Error(f"{error}; {advice}") from None
    if not hasattr(papi, "PAPIX_last_error"):
        raise Error(f"{path} is PAPI's own library; {advice}")
    papi.PAPIX_last_error.restype = ctypes.c_char_p
    papi.PAPIX_source_name.restype = ctypes.c_char_p
    papi.PAPI_get_real_nsec.restype = ctypes.c_longlong
    # An extension may have done it, for another version. Our calls are alike in all.
    if not papi.PAPI_is_initialized():
        papi.PAPI_library_init(_VERSION)
    return papi


def check(status: int) -> None:
    """Raises the cause of the call that returned `status`, if it failed."""
    if status < 0:
        raise Error(library().PAPIX_last_error().decode(errors="replace"), status)


def c_string(name: str) -> bytes:
    """`name` for C, which would silently cut it at a null character."""
    if "\0" in name:
        raise ValueError(f"{name!r} has a null character in it")
    return name.encode()
