"""Conversion of results to pandas and GeoPandas objects. Both packages are optional."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from pgdbscan.common.arrays import Indexes
from pgdbscan.common.errors import MissingExtraError
from pgdbscan.kernels.records import KINDS, SKIPPED

if TYPE_CHECKING:
    from pandas import DataFrame, Index


def import_frame_package(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingExtraError("to_frame", "frames") from error


def build_label_frame(
    key_names: Sequence[str],
    keys: NDArray[Any],
    labels: Indexes,
    kinds: NDArray[Any],
    column_values: Mapping[str, NDArray[Any]],
) -> "DataFrame":
    """Return the columns of a label table, indexed by key. `kinds` indexes KINDS, and a label of -1 is NULL."""
    pandas = import_frame_package("pandas")
    columns = {
        "cluster_id": pandas.arrays.IntegerArray(labels, labels < 0),
        "kind": pandas.Categorical.from_codes(kinds, KINDS),
    }
    for name, values in column_values.items():  # A skipped row already has NaN in a float column.
        columns[name] = pandas.arrays.IntegerArray(values, kinds == SKIPPED) if values.dtype.kind == "i" else values
    return pandas.DataFrame(columns, index=_build_key_index(key_names, keys), copy=True)


def _build_key_index(key_names: Sequence[str], keys: NDArray[Any]) -> "Index":
    pandas = import_frame_package("pandas")
    if len(key_names) > 1:
        return pandas.MultiIndex.from_tuples(keys, names=key_names)
    return pandas.Index(keys, name=key_names[0], copy=True, tupleize_cols=False)
