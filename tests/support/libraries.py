"""The array libraries that the differential tests run on."""

import importlib.util

import numpy as np


class NumPy:
    """Moves test data in and out of one library. The others have the same methods."""

    name = "numpy"
    # Tests keep to small inputs where this is set.
    is_slow = False

    def supports(self, dtype):
        return True

    def put(self, array):
        """An array with these values, and these strides if the library allows. May share memory."""
        return array

    def get(self, array):
        assert type(array) is np.ndarray
        return array


class Torch(NumPy):
    name = "torch"
    device = "cpu"

    def supports(self, dtype):
        dtype = np.dtype(dtype)
        return dtype.isnative and dtype.kind in "biufc" and dtype.char not in "gG"

    def put(self, array):
        import torch

        size = array.itemsize
        usable = all(step >= 0 and step % size == 0 for step in array.strides)
        if not (usable and array.flags.aligned and array.flags.writeable):
            array = array.copy()
        return torch.from_numpy(array).to(self.device)

    def get(self, array):
        assert array.device.type == self.device
        return array.detach().cpu().numpy()


def libraries_for(device):
    if device != "cpu":
        from .device_libraries import device_libraries

        return device_libraries(device)
    return [NumPy(), Torch()] if importlib.util.find_spec("torch") else [NumPy()]
