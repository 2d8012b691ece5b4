"""The errors that dotgen raises. Each also derives from the built-in that NumPy would raise."""

from importlib import import_module
from types import ModuleType

import numpy as np

from dotgen.core.limits import MAX_MESSAGE_LENGTH


class DotgenError(Exception):
    """The base of every error that dotgen raises."""

    def __init__(self, message: str) -> None:
        if len(message) > MAX_MESSAGE_LENGTH:
            half = (MAX_MESSAGE_LENGTH - 5) // 2
            message = f"{message[:half]} ... {message[-half:]}"
        super().__init__(message)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Without this, Dask's pickling of errors skips `__init__`, which the built-in bases need."""
        return type(self), self.args


class SpecError(DotgenError, ValueError):
    """A spec, a sublist or a set of dimension numbers cannot be read."""


class MisplacedSpecError(SpecError, TypeError):
    """Text after the arrays that is no pattern, and that NumPy would take for a list of labels."""


class ShapeError(DotgenError, ValueError):
    """Shapes disagree with each other or with the spec."""


class OptionError(DotgenError, ValueError):
    """An option has a value that it does not take."""


class SearchNameError(OptionError, KeyError):
    """`optimize` names no search."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class PathError(DotgenError, ValueError, RuntimeError):
    """An explicit path does not contract the operands. NumPy raises either built-in."""


class LimitError(DotgenError, ValueError):
    """The input is past one of dotgen's limits."""


class ArgumentError(DotgenError, TypeError):
    """An argument is of the wrong kind."""


class MissingAttributeError(DotgenError, AttributeError):
    """An array has this attribute, but what stands for one under `jit` does not."""


class OperandError(DotgenError, ValueError):
    """An operand holds a value that the operation does not take."""


class DTypeError(DotgenError, TypeError):
    """A dtype is not supported, or a cast is not allowed."""


class MixedDeviceError(DotgenError, TypeError, ValueError):
    """The arrays of one call are on different devices. CuPy raises either built-in."""


class AxisError(DotgenError, np.exceptions.AxisError):
    """An axis is out of range."""


class DeviceError(DotgenError, RuntimeError):
    """A device, or what it takes to use it, is missing or has failed."""


class GradientError(DotgenError, RuntimeError):
    """The call would lose a gradient that torch is tracking."""


class GraphError(DotgenError, ValueError):
    """A graph, or its text, is not well formed."""


class FileError(DotgenError, OSError, ValueError):
    """A file cannot be read or written. NumPy raises either built-in."""


class MissingFileError(FileError, FileNotFoundError):
    """A file, or its directory, does not exist."""


class OutOfMemoryError(DotgenError, MemoryError):
    """A result or an intermediate does not fit."""


class RangeError(DotgenError, FloatingPointError):
    """A watched step has left the range of its type. Whoever had it watched computes the call another way."""


class RangeOverflowError(RangeError):
    """It has done so at the upper end."""


class MissingLibraryError(DotgenError, ImportError):
    """A feature needs an optional library that is not installed."""


def optional_module(name: str, feature: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        library = name.partition(".")[0]
        raise MissingLibraryError(f"{feature} needs {library}: pip install {library}") from error


def brief(value: object, width: int = 60) -> str:
    """Return a user's value as text that fits in a message."""
    try:
        text = repr(value[: width + 1] if isinstance(value, str | bytes | tuple | list) else value)
    except (ValueError, RecursionError):  # Python prints neither a huge integer nor a very deep list
        text = f"<huge {type(value).__name__}>"
    return text if len(text) <= width else text[: width - 3] + "..."
