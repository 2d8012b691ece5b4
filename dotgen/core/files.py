"""Write files whole or not at all, and say plainly why one cannot be read or written."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from dotgen.core.errors import FileError, MissingFileError, brief


def check_writable(path: Path) -> None:
    """Raise now what writing to `path` would raise after the work is done."""
    with reporting("write", path):
        if path.is_dir():
            raise ValueError("it is a directory")
        if path.exists() and not os.access(path, os.W_OK):
            raise ValueError("it is read-only")
        if not _is_stream(path):
            spare = _spare_beside(path.resolve())
            spare.touch(exist_ok=False)
            spare.unlink()


def write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Replace the file only once all of its new contents are on the disk."""
    with reporting("write", path):
        if _is_stream(path):
            with path.open("wb") as file:
                write(file)
            return
        target = path.resolve()  # a link stays a link
        spare = _spare_beside(target)
        try:
            with spare.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, spare)
                write(file)
                file.flush()
                os.fsync(file.fileno())
            spare.replace(target)
        finally:
            spare.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A device or a named pipe is written to, never replaced."""
    return path.exists() and not path.is_file()


def _spare_beside(path: Path) -> Path:
    return path.with_name(f".dotgen-{secrets.token_hex(6)}.tmp")


@contextmanager
def reporting(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, BrokenPipeError):
        raise
    except Exception as error:  # a damaged file raises from zipfile, zlib, ast, tokenize and more
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0] or "it is damaged"
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"cannot {verb} {brief(str(path), 200)}: {reason}") from None
