"""Two stand-in cards that run the engine's real PTX on the CPU. See README.md."""

import ctypes
import functools
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(__file__).parent
CAPABILITIES = "9.0", "7.5"
# The order of blocks, warps and lanes. Unless it is forward, threads also take turns at atomics.
ORDERS = {"forward": 0, "reversed": 1, "shuffled": 2}

IS_AVAILABLE = bool(
    sys.platform == "linux" and shutil.which("gcc") and importlib.util.find_spec("numba_cuda")
)


class Counts(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint64)
        for name in ("launches", "allocations", "frees", "waits", "copies", "faults")
    ]


def _folder(*sources):
    """Where to keep what is built from these files."""
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    digest = hashlib.sha256(b"".join((HOME / name).read_bytes() for name in sources))
    folder = Path(root or Path.home() / ".cache", "softcard", digest.hexdigest()[:16])
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def install():
    """Become this process's CUDA driver. Nothing may have used another yet."""
    library = _folder("softcard.h", "machine.c", "driver.c") / "libcuda.so.1"
    if not library.exists():
        partial = library.with_name(str(os.getpid()))
        options = "-O2", "-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1,-Bsymbolic"
        subprocess.run(["gcc", *options, HOME / "driver.c", "-ldl", "-o", partial], check=True)
        partial.replace(library)
    os.environ.update(
        SOFTCARD_CC=",".join(CAPABILITIES),
        SOFTCARD_PYTHON=sys.executable,
        SOFTCARD_HOME=str(HOME),
        SOFTCARD_DRIVER=str(library.parent),
        SOFTCARD_KERNELS=str(_folder("softcard.h", "translate.py")),
        NUMBA_CUDA_DRIVER=str(library),
    )
    # Whoever now asks for a library of this name gets the one that is loaded.
    driver = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)

    from indexkit._cuda import jit

    assemble, toolchain = jit.assemble, jit.toolchain
    # The driver runs the PTX that follows the machine code. Such entries have cache keys apart.
    jit.assemble = lambda ptx, cc: assemble(ptx, cc) + b"//softcard " + ptx.encode() + b"\0"
    jit.toolchain = lambda: (*toolchain(), "softcard")
    return driver


def set_order(name):
    install().softcard_order(ORDERS[name])


def counts():
    return Counts.in_dll(install(), "softcard_counts")
