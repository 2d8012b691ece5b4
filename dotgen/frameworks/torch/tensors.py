"""A tensor's memory as a NumPy or CuPy array, and results as tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from math import prod
from typing import Any, NoReturn

import numpy as np
import torch

from dotgen.arrays.cupy_space import kept_type
from dotgen.arrays.gather import gather
from dotgen.arrays.libraries import owner_at, package_of
from dotgen.backends.cpu.backend import CPU
from dotgen.backends.cpu.host_memory import array_at
from dotgen.backends.cuda.backend import backend_for
from dotgen.backends.cuda.cupy_memory import ForeignAllocator, allocated
from dotgen.backends.cuda.cupy_streams import using
from dotgen.backends.interface import Backend, Memory
from dotgen.core import dtypes
from dotgen.core.dtype_tables import ByDType, ToDType, as_bits, is_added
from dotgen.core.dtypes import DType
from dotgen.core.errors import ArgumentError, DeviceError, DTypeError, GradientError
from dotgen.core.limits import MAX_BYTES
from dotgen.core.memory import ALWAYS_FREE, out_of_memory
from dotgen.core.strides import c_strides
from dotgen.frameworks import dlpack
from dotgen.ir.ops import Shape

TORCH_DTYPES = ByDType({name: getattr(torch, name) for name in dtypes.BY_NAME})
NUMPY_DTYPES = ToDType({getattr(torch, name): name for name in dtypes.BY_NAME})
numpy_dtype = cache(NUMPY_DTYPES.__getitem__)
HOST_DEVICE = torch.device("cpu")
ORDINARY = (torch.Tensor, torch.nn.Parameter)
# CuPy does not import these.
_ONLY_VIEWED = frozenset([own for own in NUMPY_DTYPES if own.is_floating_point and own.itemsize == 1])


def stored(tensor: Any) -> Any:
    """Return a view of a checked tensor's memory, which ignores a pending conjugation or negation."""
    if not tensor.is_cpu:
        # A bare capsule orders no streams: the caller has made torch's stream CuPy's too.
        plain = tensor.detach()
        plain = plain.conj() if plain.is_conj() else plain
        plain = plain._neg_view() if plain.is_neg() else plain
        if plain.dtype in _ONLY_VIEWED:
            return stored(plain.view(torch.uint8)).view(numpy_dtype(plain.dtype))
        return dlpack.load_cupy().from_dlpack(torch.utils.dlpack.to_dlpack(plain))
    # `Tensor.numpy` would fix the tensor's size for good. An empty tensor has no address.
    return array_at(tensor.data_ptr() or 64, tensor.shape, tensor.stride(), numpy_dtype(tensor.dtype), tensor)


def is_plain_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or package_of(type(value)) == "cupy" or hasattr(value, "note_read")


def reversed_axes(tensor: Any) -> Any:
    return tensor.permute(tuple(range(tensor.ndim))[::-1])


def shapes_of(operands: Sequence[Any]) -> tuple[Any, ...]:
    """Under `torch.jit.trace`, a shape would hold tensors."""
    state = torch._C._get_tracing_state()
    if state is None:
        return tuple([x.shape for x in operands])
    torch._C._set_tracing_state(None)
    try:
        return shapes_of(operands)
    finally:
        torch._C._set_tracing_state(state)


def is_readable(tensor: Any) -> bool:
    """Return whether `stored` can take the tensor."""
    try:
        return is_dense(tensor) and bool(tensor.data_ptr() or not tensor.numel())
    except RuntimeError:
        return False


def is_dense(tensor: Any) -> bool:
    kind = type(tensor)
    return bool(
        (kind in ORDINARY or kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__)
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and tensor.dtype in NUMPY_DTYPES
        and (tensor.is_cpu or tensor.is_cuda)
    )


def materialised(tensor: Any, owner: str) -> Any:
    """Return a readable tensor for autograd's zeros, which have no memory, and refuse any other."""
    if not tensor._is_zerotensor():
        refuse(tensor, owner)
    return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)


def refuse(tensor: Any, owner: str) -> NoReturn:
    if tensor.is_nested:
        raise ArgumentError(f"{owner} is a nested tensor; pass its .to_padded_tensor(0.0)")
    if tensor.layout is not torch.strided:
        raise ArgumentError(
            f"{owner} is a sparse tensor ({tensor.layout}), and dotgen contracts dense ones; "
            "pass its .to_dense()"
        )
    if tensor.dtype not in NUMPY_DTYPES:
        raise DTypeError(f"the dtype of {owner} is {tensor.dtype}, which is not a supported numeric dtype")
    if not tensor.is_cpu and not tensor.is_cuda:
        raise DeviceError(f"{owner} is on {tensor.device}, but this call needs a tensor on cpu or cuda")
    raise ArgumentError(
        f"{owner} is a {type(tensor).__name__} with no memory of its own, as in a trace or a wrapper "
        "subclass; pass a plain tensor"
    )


def plain_view(tensor: Any, owner: str) -> Any:
    """Serve the calls that have no autograd rule, and run on CuPy's stream."""
    if torch.is_grad_enabled() and tensor.requires_grad:
        raise GradientError(f"{owner} requires a gradient, which would be lost here; pass its .detach()")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise GradientError(f"{owner} has a tangent, which would be lost here; pass its .detach()")
    if not is_readable(tensor):
        refuse(tensor, owner)
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_cpu:
        return stored(tensor)
    with torch.cuda.device(tensor.device):
        return dlpack.plain_view(tensor, owner)


def placeholder(tensor: Any, owner: str) -> Any:
    if not is_readable(tensor):
        refuse(tensor, owner)
    return stored(tensor)


def from_host(result: Any) -> Any:
    """Return a tensor that shares a new NumPy array's memory."""
    if type(result) is not np.ndarray:
        result = np.asarray(result)
    own = torch_dtype(result.dtype)
    if is_added(result.dtype):
        return torch.from_numpy(result.view(f"i{result.itemsize}")).view(own)
    return torch.from_numpy(result)


def adopted(array: Any) -> Any:
    """Return a tensor in torch's own storage, with a new NumPy or CuPy array's values."""
    return from_host(array).clone() if isinstance(array, np.ndarray) else _cloned(as_bits(array), array.dtype)


def _cloned(bits: Any, dtype: DType) -> Any:
    return torch.from_dlpack(bits).view(torch_dtype(dtype)).clone()


def new_tensor(shape: Shape, dtype: Any, device: Any, strides: Sequence[int] | None = None) -> Any:
    """torch allocates each result, so that it owns the storage and its cache looks after it."""
    nbytes = prod(shape) * dtype.itemsize
    if nbytes > MAX_BYTES or (device is HOST_DEVICE and nbytes > ALWAYS_FREE and not CPU.has_room(nbytes)):
        raise out_of_memory("the result", nbytes)
    if device is not HOST_DEVICE:
        make = partial(_empty, shape, strides or c_strides(shape), dtype, device)
        return allocated(dlpack.load_cupy(), lambda _: make(), nbytes, "the result")
    try:
        return torch.empty_strided(shape, strides or c_strides(shape), dtype=dtype, device=device)
    except RuntimeError:
        raise out_of_memory("the result", nbytes) from None


def _empty(shape: Shape, strides: Sequence[int], dtype: Any, device: Any) -> Any:
    try:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    except torch.cuda.OutOfMemoryError:
        raise MemoryError from None


def _allocate(device: Any, nbytes: int) -> Memory:
    tensor = _empty((nbytes,), (1,), torch.uint8, device)
    return Memory(tensor.data_ptr(), tensor)


def backend_of(tensors: Sequence[Any]) -> Backend:
    for x in tensors:
        if x.is_cuda:
            return backend_for(x.device.index)
    return CPU


def as_tensors(operands: Sequence[Any]) -> Sequence[Any]:
    """Return strided tensors. Other operands are copied, since autograd cannot see a change to them."""
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    for position, x in enumerate(operands):
        if isinstance(x, torch.Tensor) and (
            x.layout is not torch.strided or x.is_nested or x.dtype not in NUMPY_DTYPES
        ):
            refuse(x, owner_at(position, operands))
    if len(tensors) == len(operands):
        return operands
    device = tensors[0].device
    if device.type != "cuda":
        return _copied(
            operands, np.empty(0), lambda x: from_host(x.astype(x.dtype.newbyteorder("="))).to(device)
        )
    with on_stream_of(device, operands):
        space, (stand_in,) = gather([dlpack.load_cupy().empty(0)])
        copies = _copied(operands, stand_in, lambda x: _cloned(as_bits(x).copy(), x.dtype))
        space.note_read(operands)
        return copies


def _copied(operands: Sequence[Any], stand_in: Any, copy: Any) -> list[Any]:
    arrays = gather([stand_in if isinstance(x, torch.Tensor) else x for x in operands])[1]
    for array in arrays:
        torch_dtype(array.dtype.newbyteorder("="))
    return [x if isinstance(x, torch.Tensor) else copy(y) for x, y in zip(operands, arrays, strict=True)]


@contextmanager
def on_stream_of(device: Any, arguments: Sequence[Any]) -> Iterator[None]:
    """Make a torch device, torch's current stream on it and torch's allocator CuPy's too.

    If a call has CuPy arrays among its `arguments`, it also takes its turn on CuPy's current stream.
    """
    cupy = dlpack.load_cupy()
    cuda, of_cupy = cupy.cuda, [x for x in arguments if isinstance(x, cupy.ndarray)]
    with cuda.Device(device.index):
        cupys = cuda.get_current_stream()
        torchs = cuda.Stream.from_external(_Stream(torch.cuda.current_stream(device)))
        is_shared = any(type(x) is not kept_type() for x in of_cupy) and torchs != cupys
        if is_shared := is_shared and not torchs.is_capturing():
            torchs.wait_event(cupys.record())
        with using(cuda, torchs), cuda.using_allocator(ForeignAllocator(cuda, partial(_allocate, device))):
            yield
        if is_shared:
            cupys.wait_event(torchs.record())


class _Stream:
    """The CUDA stream protocol, which torch's own streams have in recent versions only."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream.cuda_stream


def torch_dtype(dtype: DType) -> Any:
    if dtype not in TORCH_DTYPES:
        raise DTypeError(f"torch has no dtype for {dtype}")
    return TORCH_DTYPES[dtype]
