"""Passes an array off as one of a GPU. The emulator's memory is the host's, so there NumPy's will do."""

import numpy as np


class Lent:
    """An array that offers only DLPack."""

    def __init__(self, array, gpu=0):
        self.array, self.gpu = array, gpu

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, stream):
        assert stream == 1
        return self.array.__dlpack__(stream=None if isinstance(self.array, np.ndarray) else stream)
