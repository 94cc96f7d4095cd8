"""Keeps compiled kernels on disk between processes.

An entry is one file: a checksum of its key and contents, then the contents. It appears by rename,
so readers see all of it or none, and needs no lock. Any failure of the file system is a miss.
"""

import hashlib
import os
import re
import stat
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

LIMIT_BYTES = 256 << 20

_CHECKSUM_BYTES = 32
_BLOCK_BYTES = 4096
# Entries are spread over 16 subfolders, each with a sixteenth of the limit, to keep scans short.
_SHARDS = 16
# Eviction touches nothing else, in case the folder is shared. Abandoned temporaries match too.
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.kernel(\.[0-9a-f]{16})?")


def default_folder() -> Path | None:
    """None if the user has no home folder."""
    if chosen := os.environ.get("ANABRANCH_CACHE_DIR"):
        return Path(chosen)
    if os.path.isabs(base := os.environ.get("XDG_CACHE_HOME", "")):
        return Path(base, "anabranch")
    if sys.platform == "win32" and (base := os.environ.get("LOCALAPPDATA", "")):
        return Path(base, "anabranch")
    try:
        return (
            Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "anabranch"
        )
    except RuntimeError:
        return None


def digest(*texts: str) -> str:
    """A key for a sequence of texts, which differs however their boundaries are moved."""
    joined = "".join(f"{len(text)}:{text}" for text in texts)
    return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()


@cache
def source_digest() -> str:
    """Changes with the code generator, so that an edit or an upgrade never meets stale kernels."""
    package = Path(__file__).parent
    try:
        sources = [path.read_bytes().decode("latin-1") for path in sorted(package.rglob("*.py"))]
    except OSError:
        sources = []
    # With no sources to identify this version, as in a frozen program, no entry is trusted.
    return digest(*sources) if sources else os.urandom(32).hex()


class DiskCache:
    """Maps keys made by `digest` to bytes, and forgets the least recently used."""

    def __init__(self, folder: Path | None, limit_bytes: int = LIMIT_BYTES) -> None:
        self._folder = folder
        self._shard_limit = limit_bytes // _SHARDS

    def read(self, key: str) -> bytes | None:
        if self._folder is None:
            return None
        path = _entry_path(self._folder, key)
        try:
            # Opening a pipe would wait for ever.
            if not stat.S_ISREG((status := path.stat()).st_mode):
                return None
            with path.open("rb") as file:
                entry = file.read(min(status.st_size, self._shard_limit))
        except OSError:
            return None
        contents = entry[_CHECKSUM_BYTES:]
        if entry[:_CHECKSUM_BYTES] != _checksum(key, contents):
            return None
        with suppress(OSError):
            os.utime(path)
        return contents

    def write(self, key: str, contents: bytes) -> None:
        if self._folder is None:
            return
        path = _entry_path(self._folder, key)
        temporary = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
        try:
            # Entries are executed, so a folder made here is closed to other users.
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            temporary.write_bytes(_checksum(key, contents) + contents)
            temporary.replace(path)
            self._evict(path.parent)
        except OSError:
            with suppress(OSError):
                temporary.unlink()

    def _evict(self, shard: Path) -> None:
        entries = []
        with os.scandir(shard) as listing:
            for entry in listing:
                if _OWN_FILE.fullmatch(entry.name):
                    with suppress(OSError):  # Another process may be evicting too.
                        status = entry.stat()
                        size = max(status.st_size, _BLOCK_BYTES)
                        entries.append((status.st_mtime_ns, size, entry.path))
        excess = sum(size for _, size, _ in entries) - self._shard_limit
        for _, size, path in sorted(entries):
            if excess <= 0:
                break
            excess -= size
            with suppress(OSError):
                os.unlink(path)


def _entry_path(folder: Path, key: str) -> Path:
    return folder / key[0] / f"{key}.kernel"


def _checksum(key: str, contents: bytes) -> bytes:
    """Covers the key, so that a sound entry under another's name is refused."""
    return hashlib.sha256(key.encode() + contents).digest()
