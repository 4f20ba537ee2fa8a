"""The arrays that HDBSCAN and OPTICS add to a result, for tables and for points alike."""

from pgdbscan.algorithms.hierarchy.outputs import HdbscanOutput, OpticsOutput
from pgdbscan.common.arrays import Floats, Indexes
from pgdbscan.common.paths import FilePath
from pgdbscan.plotting.chart import Chart, build_chart
from pgdbscan.plotting.files import IMAGE_SUFFIXES, check_plot_path


class _HierarchyArrays:
    _output: HdbscanOutput | OpticsOutput
    _kept_ids: Indexes | None
    _distance_unit: str | None

    @property
    def cluster_ids(self) -> list[int]:
        """The id of each cluster, in the order of the arrays that have one entry for each."""
        return list(range(self._output.labels.cluster_count)) if self._kept_ids is None else self._kept_ids.tolist()

    @property
    def min_eps(self) -> Floats:
        """For each cluster, the low end of the range of eps over which it exists."""
        return self._output.statistics.min_eps

    @property
    def max_eps(self) -> Floats:
        """For each cluster, the high end of that range."""
        return self._output.statistics.max_eps


class HdbscanArrays(_HierarchyArrays):
    _output: HdbscanOutput

    @property
    def probabilities(self) -> Floats:
        """Each row's strength of membership, up to 1. It is 0 for noise, and NaN for a skipped row."""
        return self._output.probabilities

    @property
    def outlier_scores(self) -> Floats:
        """Each row's GLOSH score, from 0 at the densest rows toward 1. It is NaN for a skipped row."""
        return self._output.outlier_scores

    @property
    def stabilities(self) -> Floats:
        """Each cluster's excess of mass."""
        assert self._output.statistics.stability is not None
        return self._output.statistics.stability

    def plot(self, path: FilePath | None = None, *, overwrite: bool = False) -> Chart:
        """Draw the condensed tree, and write it to `path`, a PNG or SVG file, if given."""
        output_path = check_plot_path(path, IMAGE_SUFFIXES, overwrite=overwrite)
        from pgdbscan.plotting.condensed_tree import draw_condensed_tree

        return build_chart(draw_condensed_tree(self._output.tree, self._kept_ids, self._distance_unit), output_path)


class OpticsArrays(_HierarchyArrays):
    _output: OpticsOutput

    @property
    def ordering(self) -> Indexes:
        """The indexes of the rows in cluster order, without the skipped rows."""
        return self._output.ordering

    @property
    def reachability(self) -> Floats:
        """Each row's reachability distance. It is infinite where undefined, and NaN for a skipped row."""
        return self._output.reachability

    @property
    def core_distances(self) -> Floats:
        """Each row's core distance. It is infinite above `max_eps`, and NaN for a skipped row."""
        return self._output.core_distances

    def plot(self, path: FilePath | None = None, *, overwrite: bool = False) -> Chart:
        """Draw the reachability plot, and write it to `path`, a PNG or SVG file, if given."""
        output_path = check_plot_path(path, IMAGE_SUFFIXES, overwrite=overwrite)
        from pgdbscan.plotting.reachability import draw_reachability

        return build_chart(draw_reachability(self._output, self._kept_ids, self._distance_unit), output_path)
