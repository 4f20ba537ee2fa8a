"""The decorators that compile kernels with numba, and their on-disk cache."""

import hashlib
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching

_Function = TypeVar("_Function", bound=Callable[..., Any])

_logger = logging.getLogger("pgdbscan")
_COMPILING_MESSAGE = "Compiling kernels, which takes several seconds. Later runs reuse them."
_NOT_CACHED_MESSAGE = "Compiling kernels on every run. To cache them, set NUMBA_CACHE_DIR to a writable directory."
# Raised for a full disk, a truncated file, or a file that refers to a type removed by an upgrade.
_CACHE_ERRORS = OSError, EOFError, pickle.UnpicklingError, AttributeError, ImportError

# Without numba's runtime, a kernel cannot allocate but has no reference counting overhead.
# Never add fastmath: reordered arithmetic would invalidate the error bounds.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_NO_WRAPPER: dict[str, Any] = {"no_cpython_wrapper": True}
_SOURCE_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).digest()


# Casts an index in a hot loop. numba checks a signed index for a negative value at every access.
unsigned = cast(Callable[[Any], int], numba.uint64)


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls. It releases the GIL, so threads can run it in parallel."""
    dispatcher: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        dispatcher._cache = _KernelCache(function)
    except RuntimeError:  # neither the installation nor the home directory is writable
        dispatcher._cache = _DisabledCache()
    return cast(_Function, dispatcher)


def inlined(function: _Function) -> _Function:
    """Compile a function that only kernels call."""
    return cast(_Function, numba.njit(forceinline=True, **_OPTIONS | _NO_WRAPPER)(function))


class _KernelCache(caching.FunctionCache):
    """Replaces `cache=True`: loads faster, is invalidated by any kernel change, and tolerates cache errors."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base method initializes numba's compiler and runtime, which cached kernels do not need.
        try:
            overload = self._load_overload(sig, target_context)
        except _CACHE_ERRORS:
            overload = None
            self._delete_index()
        if overload is None:
            _warn_once(_COMPILING_MESSAGE)
            target_context.refresh()
        return overload

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except _CACHE_ERRORS:
            self._delete_index()  # the index is written first, and may now refer to another signature's code
            _warn_once(_NOT_CACHED_MESSAGE)

    def _delete_index(self) -> None:
        with suppress(OSError):
            Path(self._cache_file._index_path).unlink()

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # numba tracks only a kernel's own file, and would miss a change to a function inlined from another.
        return super()._index_key(sig, codegen), _SOURCE_DIGEST


class _DisabledCache(caching.NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _warn_once(_NOT_CACHED_MESSAGE)
        target_context.refresh()


@cache
def _warn_once(message: str) -> None:
    """Log at the warning level, which Python prints to stderr even if logging is not configured."""
    _logger.warning(message)
