"""Where the races run: on a card, or on softcard for a rehearsal."""

import importlib.util
import os

from ..benchmarks.common import SCALE, cuda_torch
from ..benchmarks.workloads import optional


class Card:
    """indexkit and torch share the same tensors."""

    # The factor on a case's large extents, here and for the races on the CPU.
    scale, cpu_scale = SCALE["cuda"], SCALE["cpu"]
    # In pytest's terms: the arrays for the tests, and those for the sanitizer. Numba allocates
    # each array on its own, so memcheck sees every overrun. A pool would hide some.
    tested, sanitized = "", "numba"
    is_real = True

    def start(self):
        """Ready this process."""
        # Otherwise JAX takes three quarters of the card.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    def tensor(self, array):
        return cuda_torch().from_numpy(array).cuda()

    def ours(self, tensor):
        """The array that indexkit is given in place of a peer's tensor."""
        return tensor

    def fetch(self, array):
        return array.cpu().numpy()

    def wait(self):
        cuda_torch().cuda.synchronize()

    def release(self):
        """Hand back what the libraries' pools hold, so that the next case fits."""
        cuda_torch().cuda.empty_cache()
        if "cupy" in self.libraries():
            optional("cupy").get_default_memory_pool().free_all_blocks()

    def libraries(self):
        """The peers beside torch that are installed for CUDA."""
        found = ["cupy"] if importlib.util.find_spec("cupy") else []
        if importlib.util.find_spec("jax") and optional("jax").default_backend() == "gpu":
            found.append("jax")
        return found


class Shrinking:
    """A factor that leaves an extent a whole number, and at least one."""

    def __rmul__(self, extent):
        return max(1, extent // 2048)


class Softcard(Card):
    """indexkit gets tiny Numba arrays on the stand-in, and its peers run on the CPU."""

    scale = cpu_scale = Shrinking()
    tested = sanitized = "sm_90-shuffled"
    is_real = False

    def start(self):
        from tests import softcard

        softcard.install()

    def tensor(self, array):
        return optional("torch").from_numpy(array.copy())

    def ours(self, tensor):
        return optional("numba.cuda").cuda.to_device(tensor.numpy())

    def fetch(self, array):
        return array.copy_to_host()

    def wait(self):
        optional("numba.cuda").cuda.synchronize()

    def release(self):
        """Numba has no pool."""

    def libraries(self):
        return ["jax"] if importlib.util.find_spec("jax") else []


DEVICES = {"cuda": Card(), "softcard": Softcard()}
