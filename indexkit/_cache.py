"""Compiled kernels on disk. Entries are disposable: anything amiss is a miss."""

import contextlib
import hashlib
import os
from functools import cache
from pathlib import Path

_CHECKSUM_BYTES = 32
# The folders that both engines import from.
_SHARED = ("_arrays", "_lowering", "_numerics")


def load(engine: str, key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = _path(engine, key).read_bytes()
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == _checksum(key, payload):
            return payload
    return None


def store(engine: str, key: str, payload: bytes) -> None:
    """Save an entry if the folder allows it. The rename lets no reader see half of one."""
    if not sources_of(engine):  # in a zipped or frozen copy, nothing tells releases apart
        return
    path = _path(engine, key)
    # Not from `tempfile`, whose files ignore the umask: a shared cache must be readable.
    draft = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_checksum(key, payload) + payload)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _path(engine: str, key: str) -> Path:
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    name = hashlib.sha256(key.encode()).hexdigest()[:32]
    return Path(root or os.path.expanduser("~/.cache"), "indexkit", source_digest(engine), name)


@cache
def sources_of(engine: str) -> list[Path]:
    """Every file whose code or constants may end up in one of an engine's kernels."""
    package = Path(__file__).parent
    return sorted(path for part in (engine, *_SHARED) for path in (package / part).rglob("*.py"))


@cache
def source_digest(engine: str) -> str:
    """A name for all of those files, so that a change to any helper starts afresh."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources_of(engine)))
    return f"{engine.strip('_')}-{digest.hexdigest()[:16]}"
