"""Compiled loops over flat arrays, independent of the database.

Kernels do not check indexes. In array shapes, n is the number of rows, d the number of spatial axes and k the
number of attributes. The aliases in `pgdbscan.common.arrays` give the dtypes. A kernel whose first two parameters
are a range of indexes can run in `ThreadPool.run`.
"""
