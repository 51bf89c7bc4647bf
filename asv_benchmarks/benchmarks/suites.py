"""What asv runs. A benchmark that needs a missing card or peer is skipped."""

import os
import subprocess
import sys
import tempfile

from .common import SCALE, load, mover, our_call, waiter
from .datasets import CASES
from .workloads import WORKLOADS, small_calls


class _Timed:
    timeout = 300

    def warm_up(self, call, device):
        self.call, self.wait = call, waiter(device)
        self.time_call()

    def time_call(self, *params):
        self.call()
        self.wait()


class Indexing(_Timed):
    params = list(CASES), list(SCALE)
    param_names = "case", "device"

    def setup(self, case, device):
        self.warm_up(our_call(load(case, device)), device)


class UnorderedOnCuda(_Timed):
    params = [[name for name in CASES if name.startswith(("set", "add", "max", "grad"))]]
    param_names = ("case",)

    def setup(self, case):
        self.warm_up(our_call(load(case, "cuda"), deterministic=False), "cuda")


class Workloads(_Timed):
    params = list(WORKLOADS), list(SCALE)
    param_names = "workload", "device"

    def setup(self, workload, device):
        self.warm_up(WORKLOADS[workload](mover(device))[0], device)


class Memory:
    """Where a temporary could hide: a folded index, a mask's positions, a broadcast, messages."""

    params = [["get_points", "get_mask", "submatrix", "add_points", "histogram", "graph_sum"]]
    param_names = ("case",)
    timeout = 300

    def setup(self, case):
        self.call = our_call(load(case)) if case in CASES else WORKLOADS[case](mover("cpu"))[0]
        self.call()

    def peakmem_call(self, case):
        self.call()


class SmallCalls:
    params = [["np.add.at", "gather", "accumulate", "separated", "mask"]]
    param_names = ("call",)

    def setup(self, name):
        self.call = small_calls()[name]
        self.call()

    def time_call(self, name):
        self.call()


_FIRST_CALLS = """
import numpy as np, indexkit as ik
x, i = np.zeros(100_000, "f4"), np.arange(100_000)
ik.accumulate(x, i, ik.getitem(x, i))
"""
_TRIVIAL = """
import numpy as np, numba
numba.njit(cache=True)(lambda x: x[0] + 1)(np.zeros(1))
"""


def process_seconds(code, folder):
    """From a new process's first import to its last result, with this cache folder."""
    script = os.path.join(folder, f"first_{len(code)}.py")
    if not os.path.exists(script):  # Numba's cache goes by the file's time
        with open(script, "w") as file:
            file.write(f"import time\nt = time.perf_counter(){code}print(time.perf_counter() - t)")
    environment = os.environ | {"NUMBA_CACHE_DIR": os.path.join(folder, "cache")}
    return float(subprocess.check_output([sys.executable, script], env=environment))


class FirstCall:
    unit = "seconds"

    def track_empty_cache(self):
        with tempfile.TemporaryDirectory() as folder:
            return process_seconds(_FIRST_CALLS, folder)

    def track_warm_cache_beyond_trivial_njit(self):
        with tempfile.TemporaryDirectory() as folder:
            ours, trivial = (
                min(process_seconds(code, folder) for _ in range(4))
                for code in (_FIRST_CALLS, _TRIVIAL)
            )
        return ours - trivial
