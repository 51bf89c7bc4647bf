"""Compiled kernels on disk. Entries are disposable: anything amiss is a miss."""

import contextlib
import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

_CHECKSUM_BYTES = 32


def load(engine: str, key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = _path(engine, key).read_bytes()
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == _checksum(key, payload):
            return payload
    return None


def store(engine: str, key: str, payload: bytes) -> None:
    """Save an entry if the folder allows it. The rename lets no reader see half of one."""
    path = _path(engine, key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".tmp", delete=False) as file:
            file.write(_checksum(key, payload) + payload)
        os.replace(file.name, path)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _path(engine: str, key: str) -> Path:
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    name = hashlib.sha256(key.encode()).hexdigest()[:32]
    return Path(root or os.path.expanduser("~/.cache"), "indexkit", source_digest(engine), name)


@cache
def source_digest(engine: str) -> str:
    """A name for all of an engine's source, so that a change to any helper starts afresh."""
    package = Path(__file__).parent
    digest = hashlib.sha256()
    for source in [package / "_lowering/problem.py", *sorted((package / engine).glob("*.py"))]:
        digest.update(source.read_bytes())
    return f"{engine.strip('_')}-{digest.hexdigest()[:16]}"
