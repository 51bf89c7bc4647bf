"""Work in other processes, with a time limit. A kernel's fault spoils its process for good."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import traceback
from typing import Any, NamedTuple

# What an interrupted command gets, to print its totals.
GRACE = 10


class Reply(NamedTuple):
    value: Any = None
    # Why there is no value: a package is missing, or something went wrong.
    skipped: str = ""
    failure: str = ""


class Worker:
    """Calls functions with the device, in a process that is replaced after each failure."""

    def __init__(self, device):
        self.device, self.process = device, None

    def call(self, seconds, function, *arguments):
        if seconds <= 0:
            return Reply(failure="out of time")
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(self.device, theirs), daemon=True)
            self.process.start()
            theirs.close()
        try:
            self.pipe.send((function, arguments))
            reply = self.pipe.recv() if self.pipe.poll(seconds) else Reply(failure="out of time")
        except (EOFError, ConnectionError):
            self.process.join(GRACE)
            reply = Reply(failure=f"crashed with status {self.process.exitcode}")
        if reply.failure:
            self.close()
        return reply

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.process = None


def _serve(device, pipe):
    device.start()
    while True:
        function, arguments = pipe.recv()
        try:
            reply = Reply(function(device, *arguments))
        except (Exception, SystemExit) as error:  # a race exits on a wrong result
            if isinstance(error, NotImplementedError) and str(error).startswith("needs "):
                reply = Reply(skipped=str(error))
            else:
                traceback.print_exc()
                reply = Reply(failure=type(error).__name__)
        pipe.send(reply)


def exit_status(seconds, command, folder):
    """A command's exit status, or `None` if it ran out of time. Its children end with it."""
    process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, process_group=0)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
