"""The types of the arrays that the mathematics takes and gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]  # of any precision
Doubles = NDArray[np.float64]
