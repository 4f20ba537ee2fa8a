"""The executor that the option --dask selects."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from importlib import import_module

from pgdbscan.common.errors import Error, InputError, MissingExtraError


@contextmanager
def open_dask_executor(address: str | None) -> Iterator[Executor | None]:
    """Yield an executor for the Dask scheduler at `address`, or None if `address` is None."""
    if address is None:
        yield None
        return
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise MissingExtraError("--dask", "dask") from None
    try:
        client = distributed.Client(address, set_as_default=False)
    except ValueError as error:
        raise InputError(f"--dask {address} is not an address: {error}", "Write tcp://HOST:8786.") from None
    except OSError as error:
        raise Error(str(error), "Check that a Dask scheduler is listening at that address.") from None
    with client:
        yield client.get_executor(pure=False)
