"""The ways that projects run code: vendored, zipped, without the JIT, forked and interrupted."""

import os
import shutil
import sys

import pytest

from ..support.processes import PACKAGE, run

pytestmark = pytest.mark.slow
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or timers")

CALLS = """
index, ones = np.arange(200_000) * 7 % 1000, np.ones((200_000, 3))
def work():
    total = ik.accumulate(np.zeros((1000, 3)), index, ones)
    assert (ik.getitem(total, index) == 200).all()
    assert len(ik.getitem(index, index < 10)) == 2000
    assert (ik.segment_reduce(ones, index, 1000, gather=index) == 200).all()
"""
PICK = """
@numba.njit
def pick(x, i):
    return ik.getitem(x, i)
print(pick(np.arange(3), np.array([2]))[0])
"""


def test_kernels_run_with_the_jit_disabled(tmp_path):
    code = f"import numba, numpy as np, indexkit as ik{CALLS}work(){PICK}print(type(pick).__name__)"
    assert run(code, NUMBA_DISABLE_JIT=1, NUMBA_CACHE_DIR=tmp_path).split() == ["2", "function"]


@pytest.mark.parametrize("zipped", [False, True])
def test_a_renamed_copy_inside_another_package(tmp_path, zipped):
    home = tmp_path / "home"
    shutil.copytree(PACKAGE, home / "app" / "picker", ignore=shutil.ignore_patterns("__pycache__"))
    (home / "app" / "__init__.py").touch()
    if zipped:
        home = shutil.make_archive(home, "zip", home)
    code = f"""
import pickle, sys, numpy as np
sys.modules["indexkit"] = None
from app import picker as ik
assert "numba" not in sys.modules
import numba{PICK}
print(ik.getitem(np.arange(3), pickle.loads(pickle.dumps(ik.prepare((3,), [1]))))[0])
"""
    assert run(code, home=home, NUMBA_CACHE_DIR=tmp_path / "cache").split() == ["2", "1"]
    # Without source files to name them by, kernels might outlive their release.
    assert (tmp_path / "cache" / "indexkit").exists() != zipped


def test_numba_may_have_compiled_before_the_import():
    code = "import numba, numpy as np; numba.njit(lambda: 1)(); import indexkit as ik"
    assert run(code + PICK) == "2"


def test_a_cfunc_is_the_first_to_be_compiled():
    code = """
        import indexkit as ik, numba, numpy as np
        pick = numba.cfunc("int64(int64)")(lambda i: ik.getitem(np.arange(3), np.full(1, i))[0])
        print(pick.ctypes(2))
    """
    assert run(code) == "2"


@posix_only
@pytest.mark.parametrize("begun", ["'numba' in sys.modules", "os.listdir(os.environ[CACHE])"])
def test_a_fork_while_another_thread_imports_or_compiles(tmp_path, begun):
    code = f"""
import os, signal, sys, threading, time, numpy as np, indexkit as ik
index, CACHE = np.zeros(10, int), "NUMBA_CACHE_DIR"
threading.Thread(target=ik.accumulate, args=(np.zeros(3, "i1"), index, 1)).start()
while not ({begun}):
    time.sleep(0.001)
if not (child := os.fork()):
    signal.alarm(300)
    os._exit(int(ik.accumulate(np.zeros(3, "u8"), index, 1)[0]))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run(code, NUMBA_CACHE_DIR=tmp_path) == "10"


@posix_only
def test_a_fork_while_another_thread_compiles_the_users_first_function():
    code = """
        import os, signal, threading, numba, numpy as np, indexkit as ik
        from numba.core import event

        class Watcher(event.Listener):
            def on_start(self, _):
                begun.set()
            def on_end(self, _):
                pass

        begun = threading.Event()
        event.register("numba:compile", Watcher())
        threading.Thread(target=numba.njit(lambda: 1)).start()
        begun.wait()
        if not (child := os.fork()):
            signal.alarm(300)
            os._exit(int(ik.getitem(np.ones(3), np.zeros(10, int)).sum()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run(code) == "10"


@posix_only
def test_a_signal_handler_written_in_c_outlives_the_first_call():
    code = """
        import faulthandler, signal, sys, numpy as np, indexkit as ik
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        faulthandler.register(signal.SIGINT, sys.stdout, chain=True)
        ik.getitem(np.ones(3), np.zeros(10, int))
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print("interrupted")
    """
    output = run(code)
    assert "most recent call first" in output and output.endswith("interrupted")


@posix_only
def test_interrupts_throughout_the_first_call_leave_the_process_usable(tmp_path):
    code = f"""
import signal, numpy as np, indexkit as ik{CALLS}
signal.signal(signal.SIGALRM, signal.default_int_handler)
interrupts = 0
while True:
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02 + interrupts / 1000)
        work()
        signal.setitimer(signal.ITIMER_REAL, 0)
        break
    except KeyboardInterrupt:
        interrupts += 1
print(interrupts > 3, signal.getsignal(signal.SIGALRM) is signal.default_int_handler)
"""
    assert run(code, NUMBA_CACHE_DIR=tmp_path) == "True True"


def test_an_interrupt_while_torchs_operators_are_registered_leaves_them_usable():
    pytest.importorskip("torch")
    code = """
        import signal, torch, indexkit as ik

        def define_and_interrupt(*args, **kwargs):
            torch.library.Library.define = define
            name = define(*args, **kwargs)
            signal.raise_signal(signal.SIGINT)
            return name

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        define, torch.library.Library.define = torch.library.Library.define, define_and_interrupt
        for _ in range(2):
            try:
                print(ik.getitem(torch.ones(3, requires_grad=True), [0, 0]).tolist())
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert run(code).splitlines() == ["interrupted", "[1.0, 1.0]"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(("variable", "want"), [(None, "1 4"), (3, "3 4")])
def test_a_data_loaders_worker_uses_one_thread_unless_told(variable, want):
    pytest.importorskip("torch")
    code = """
        import indexkit as ik
        from torch.utils.data import DataLoader
        ik.get_num_threads()
        def ask(batch):
            return ik.get_num_threads()
        loader = DataLoader([0], num_workers=1, collate_fn=ask, multiprocessing_context="fork")
        default = list(loader)
        ik.set_num_threads(4)
        print(*default, *loader)
    """
    assert run(code, INDEXKIT_NUM_THREADS=variable, OMP_NUM_THREADS=None) == want
