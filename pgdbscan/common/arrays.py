"""Aliases for the array dtypes of the kernels. Importing them does not import numba."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Indexes = NDArray[np.int32]
Integers = NDArray[np.int64]
