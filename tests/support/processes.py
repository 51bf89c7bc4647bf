"""Fresh interpreters that import the same copy of indexkit as the tests do."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import indexkit

PACKAGE = Path(indexkit.__file__).parent
ROOT = Path(__file__).parents[2]


def start(*arguments, home=PACKAGE.parent, **variables):
    """`home` is the folder that holds the package. A variable given as `None` is unset."""
    path = os.pathsep.join(filter(None, [str(home), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, **variables}
    return subprocess.Popen(
        # -P keeps the working folder, and any other copy in it, off the path.
        [sys.executable, "-P", *map(str, arguments)],
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    """What the process printed: to stdout if it should succeed, else to stderr."""
    try:
        output, errors = process.communicate(timeout=1800)
    finally:
        process.kill()
    assert process.returncode == status, output + errors
    return (errors if status else output).strip()


def run(code, **options):
    return finish(start("-c", textwrap.dedent(code), **options))
