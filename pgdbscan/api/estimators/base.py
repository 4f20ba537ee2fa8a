"""What the estimators share: scikit-learn's protocol, the plan, and the names of the parameters in messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from pgdbscan.algorithms.numbering import Labels
from pgdbscan.api.estimators.inputs import get_geometry_array, read_rows
from pgdbscan.api.points import parse_weights
from pgdbscan.common.arrays import Indexes
from pgdbscan.common.errors import InputError, MissingExtraError
from pgdbscan.common.labeled_geometries import LabeledGeometries
from pgdbscan.common.parameters import RunParameters, parse_integer
from pgdbscan.common.resources import parse_job_count
from pgdbscan.execution.arrays.crs import describe_crs
from pgdbscan.execution.arrays.plan import ArrayPlan, plan_array_run
from pgdbscan.execution.arrays.rows import Rows
from pgdbscan.execution.arrays.runner import emit_warnings

try:
    from sklearn.base import BaseEstimator, ClusterMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError:  # `from pgdbscan import *` must still find the classes.

    class ClusterMixin:  # type: ignore[no-redef]
        pass

    class BaseEstimator:  # type: ignore[no-redef]
        def __new__(cls, *arguments: object, **options: object) -> Self:
            raise MissingExtraError(f"pgdbscan.{cls.__name__}", "sklearn")


_SKLEARN_NAMES = {
    "minpoints": "min_samples",
    "selection": "cluster_selection_method",
    "selection_eps": "cluster_selection_epsilon",
    "jobs": "n_jobs",
}


class Estimator(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    metric: str
    lonlat: bool
    n_jobs: int | None
    labels_: Indexes

    _TITLE_PARAMETERS: ClassVar[tuple[str, ...]]

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X
            A GeoDataFrame or GeoSeries, or an array or DataFrame with two or three coordinate columns.
        y
            Ignored.
        sample_weight
            One nonnegative weight for each row, by position.

        Returns
        -------
        Self
            The estimator, whose `labels_` has the cluster of each row in input order, or -1.

        Raises
        ------
        InputError
            If a parameter or X is invalid. The estimator is then unchanged.
        """
        with _translate_errors():
            if self.metric != "euclidean":
                raise InputError(
                    f"metric {self.metric!r} is not supported",
                    'For haversine, pass lonlat=True, (longitude, latitude) in degrees, and a distance such as "5km".',
                )
            system = describe_crs(getattr(get_geometry_array(X), "crs", None), lonlat=self.lonlat)
            plan = plan_array_run(self._build_parameters(X), system)
            rows, features = read_rows(X, plan)
            rows = replace(rows, weights=parse_weights("sample_weight", sample_weight, len(rows)))
            labels, messages, attributes = self._cluster_rows(rows, plan)
        emit_warnings([_translate_names(message) for message in messages])
        validate_data(self, features, skip_check_array=True)
        self.__dict__.update(attributes, labels_=labels.cluster_id.copy())
        self._rows, self._plan, self._labels = replace(rows, weights=None), plan, labels
        self._description = self._format_description()
        return self

    def fit_predict(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Indexes:
        """Call `fit`, and return `labels_`."""
        return self.fit(X, y, sample_weight).labels_

    def predict(self, X: Any) -> Indexes:
        """Assign new rows to the fitted clusters, by the rules of `pgdbscan.assign`. The clusters do not change.

        Parameters
        ----------
        X
            Rows like those of `fit`. Geometries in another CRS are transformed.

        Returns
        -------
        numpy.ndarray
            The cluster of each row, or -1.
        """
        check_is_fitted(self)
        with _translate_errors():
            rows, features = read_rows(self._convert_to_fitted_crs(X), self._plan)
            validate_data(self, features, skip_check_array=True, reset=False)
            return self._assign_rows(rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _build_parameters(self, X: Any) -> RunParameters:
        raise NotImplementedError

    def _cluster_rows(self, rows: Rows, plan: ArrayPlan) -> tuple[Labels, list[str], dict[str, Any]]:
        """Return the labels, the warnings, and the other fitted attributes by name."""
        raise NotImplementedError

    def _assign_rows(self, rows: Rows) -> Indexes:
        raise NotImplementedError

    def _get_job_count(self) -> int:
        """As in scikit-learn, -1 means every processor, and -2 all but one."""
        if self.n_jobs is not None and parse_integer("n_jobs", self.n_jobs) < 0:
            return max(parse_job_count(None) + 1 + int(self.n_jobs), 1)
        return parse_job_count(self.n_jobs)

    def _convert_to_fitted_crs(self, X: Any) -> Any:
        system, crs = self._plan.system, getattr(get_geometry_array(X), "crs", None)
        if crs is None and (system.crs is None or system.kind == "geography"):
            return X
        if crs is None or system.kind == "none":
            raise InputError(
                "X has no CRS, but the fitted rows have one"
                if crs is None
                else "X has a CRS, but the fitted rows do not",
                "Pass geometries with a CRS to both fit and predict, or to neither.",
            )
        converted = X.to_crs(system.crs or "EPSG:4326")
        if (is_invalid := np.isinf(get_geometry_array(converted).bounds).any(axis=1)).any():
            raise InputError(
                f"row {is_invalid.argmax()} cannot be transformed to the fitted CRS", "Check its coordinates."
            )
        return converted

    def _format_description(self) -> str:
        values = {name: getattr(self, name) for name in self._TITLE_PARAMETERS}
        return ", ".join([type(self).__name__, *(f"{name} {value}" for name, value in values.items() if value)])

    def _get_labeled_geometries(self) -> LabeledGeometries:
        check_is_fitted(self)
        import shapely

        rows, system, eps = self._rows, self._plan.system, self._plan.options.get("eps")
        is_lonlat = system.is_angular and system.unit_size == 1
        if eps is not None and is_lonlat != bool(self._plan.semi_axes):
            eps = None  # It is in degrees, or in meters that the map's units do not measure.
        xy = shapely.bounds(rows.locations).reshape(-1, 2, 2).mean(axis=1) if rows.has_non_points else rows.locations
        groups = None
        if names := self._plan.options.get("group_by"):
            values = rows.columns[names[0]] if len(names) == 1 else rows.columns[names].itertuples(False, None)
            groups = np.fromiter(values, object, len(rows))
        return LabeledGeometries(
            np.where(np.isfinite(xy).all(axis=1, keepdims=True), xy[:, :2], np.nan),
            rows.locations if rows.has_non_points else None, self._labels.cluster_id, system.crs, is_lonlat,
            system.unit_size if system.kind in ("regional", "world") else None, eps, self._description, groups,
            ", ".join(names or ["group"]),
        )  # fmt: skip


def _translate_names(message: str) -> str:
    return re.sub(r"'[^']*'|\w+", lambda match: _SKLEARN_NAMES.get(match[0], match[0]), message)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Make an InputError from the shared code name scikit-learn's parameters."""
    try:
        yield
    except InputError as error:
        error.args = error.message, error.hint = _translate_names(error.message), _translate_names(error.hint or "")
        raise
