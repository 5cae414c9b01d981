"""Import this before entity-gym, which still uses an alias that NumPy 2 removed."""

import numpy as np

np.bool8 = np.bool_
