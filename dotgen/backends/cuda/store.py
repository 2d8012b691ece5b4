"""The cache on disk. It is disposable: an entry that cannot be read or written is simply not there."""

import hashlib
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_PREFIX = "dotgen-"
# A trim reads the whole folder, so on average there are only this many for each `max_bytes` written.
_TRIMS = 64


def key_of(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def default_folder() -> Path:
    if chosen := os.environ.get("DOTGEN_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dotgen")


@dataclass(frozen=True, slots=True)
class Store:
    """Each entry is a file that starts with a checksum, and appears whole or not at all."""

    folder: Path
    max_bytes: int = 2**28

    def read(self, key: str) -> bytes | None:
        path = self.folder / f"{_PREFIX}{key}"
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        data = entry[_CHECKSUM_BYTES:]
        if entry[:_CHECKSUM_BYTES] != _checksum(key, data):
            return None
        with suppress(OSError):
            os.utime(path)  # the least recently used entries go first
        return data

    def write(self, key: str, data: bytes) -> None:
        checksum = _checksum(key, data)
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, partial = tempfile.mkstemp(prefix=_PREFIX, dir=self.folder)
            try:
                with open(handle, "wb") as file:
                    file.write(checksum + data)
                os.replace(partial, self.folder / f"{_PREFIX}{key}")
            finally:
                Path(partial).unlink(missing_ok=True)
            if int.from_bytes(checksum, "little") % self.max_bytes < _TRIMS * (len(checksum) + len(data)):
                self._trim()

    def _trim(self) -> None:
        entries = []
        for path in self.folder.glob(f"{_PREFIX}*"):
            with suppress(OSError):  # another process may be trimming too
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.max_bytes:
                path.unlink(missing_ok=True)


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
