"""Records one take of a step: its operators, and a checksum of every tensor that they read.

Checksums are of whole storages, so views need no care. Each is computed once after a write, on the
storage's device, and nothing waits for it.
"""

import ctypes
import functools
import itertools
import weakref
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import is_traceable_wrapper_subclass_type

from trainrate.training.operator_watch import OperatorWatch
from trainrate.training.saved_state import SavedState
from trainrate.training.takes import Call, Origin, Read, Take

_WORDS = ((torch.int64, 8), (torch.int32, 4), (torch.int16, 2), (torch.int8, 1))
_PLAIN = (int, float, complex, str, torch.dtype, torch.device, torch.memory_format)
# Batch norm writes to these, and its schemas do not say so.
_STATISTICS = ("running_mean", "running_var")
# These do no arithmetic on what they write.
_COPIES = ("clone", "copy_", "fill_", "index_put_", "nextafter", "nextafter_")
# Seen only beneath autograd, as within a tensor subclass.
_VIEWS_OR_COPIES = ("to", "contiguous", "reshape")
_SMALL_BYTES = 2**16


class _Operator(NamedTuple):
    name: str
    #: The position and name of each argument that it writes to.
    written: list[tuple[int, str]]
    #: Of what it writes.
    origin: Origin
    is_random: bool


class Trace(OperatorWatch):
    def __init__(self, saved: SavedState, device: torch.device) -> None:
        super().__init__()
        #: Set it to let operators pass unrecorded.
        self.paused = False
        self._saved = saved
        self._device = torch.empty(0, device=device).device  # with its index
        self._stream = self._current_stream()
        self._take = Take()
        #: What a read of each storage would give. It has no checksum until it is read.
        self._reads: weakref.WeakKeyDictionary[UntypedStorage, Read] = weakref.WeakKeyDictionary()
        self._sums: list[Tensor | int] = []
        self._keys = itertools.count()

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if any(map(is_traceable_wrapper_subclass_type, types)):
            return NotImplemented  # as torchao's fp8, it then calls operators on plain tensors
        if self.paused or not (operator := _describe(func)):
            return self.run(func, args, kwargs)
        if self._current_stream() != self._stream:
            self._take.obstacle = "it uses several streams"
        call = Call(operator.name, [], set())
        call.signature = operator.name, self._note((*args, *kwargs.values()), call)
        if operator.is_random:
            call.signature = call.signature, self._random_state()
        written = _tensors(
            [args[at] if at < len(args) else kwargs.get(name) for at, name in operator.written]
        )
        for tensor in written:
            storage = tensor.untyped_storage()
            # A copy from pinned memory may still be under way when it would be restored.
            if self._reads[storage].is_older and not _is_pinned(tensor, self._device):
                self._saved.add(storage)
        output = self.run(func, args, kwargs)
        new = [each for each in _tensors([output]) if each.untyped_storage() not in self._reads]
        for tensor in written + new:
            self._write(tensor, operator, call)
        self._take.calls.append(call)
        return output

    def finish(self) -> Callable[[], Take]:
        """Read what the step has left behind. What this returns waits for the checksums."""
        take, sums = self._take, self._sums
        for storage, read in list(self._reads.items()):
            if read.checksum is None or not storage.resizable():
                signature = read.is_older, read.size
                take.calls.append(Call("", [self._read(storage, read)], set(), signature))
        if self.nondeterministic:
            take.obstacle = f"{', '.join(sorted(self.nondeterministic))} is not deterministic"
        queued = [each for each in sums if isinstance(each, Tensor)]
        copied, event = torch.empty(0), None
        if queued:
            copied, event = (
                torch.stack(queued).to("cpu", non_blocking=True),
                torch.Event(self._device),
            )
            event.record()

        def wait() -> Take:
            if event:
                event.synchronize()
            arrived = iter(copied.tolist())
            take.sums = [next(arrived) if isinstance(each, Tensor) else each for each in sums]
            return take

        return wait

    def _note(self, value: Any, call: Call) -> Hashable:
        """An argument's part of the call's signature."""
        if isinstance(value, Tensor):
            return self._note_tensor(value, call)
        if isinstance(value, (list, tuple)):
            return tuple([self._note(each, call) for each in value])
        if isinstance(value, _PLAIN):
            return repr(value)  # as NaN is not NaN
        if isinstance(value, torch.Generator):
            self._saved.add_generator(value)
            return _crc(value.get_state())
        return None

    def _note_tensor(self, tensor: Tensor, call: Call) -> Hashable:
        if not _has_storage(tensor):
            return object()  # it cannot be read, so it equals nothing
        storage, dtype, shape = tensor.untyped_storage(), tensor.dtype, tensor.shape
        if (read := self._reads.get(storage)) is None:
            origin = Origin.STORED if storage in self._saved else Origin.FOREIGN
            read = Read(next(self._keys), "", origin, dtype, shape, storage.nbytes(), is_older=True)
            read.mark, self._reads[storage] = _mark(storage), read
        if not storage.resizable() and tensor.is_cpu:
            read = self._read(storage, read)
            read = replace(read, mark=_crc(tensor))
        elif read.checksum is None:
            read = self._read(storage, read)
        call.reads.append(read)
        # Alignment decides among kernels.
        return dtype, shape, tensor.stride(), tensor.storage_offset(), tensor.data_ptr() % 64

    def _read(self, storage: UntypedStorage, read: Read) -> Read:
        if not storage.resizable() and read.origin is not Origin.FOREIGN:
            # NumPy shares it, and may write to it at any time.
            read = replace(read, origin=Origin.STORED, checksum=None)
        if read.checksum is None:
            # Bytes are the workspaces of cuDNN and oneDNN, whose content is their own affair.
            opaque = read.dtype is torch.uint8 and read.origin is Origin.COMPUTED
            read.checksum = len(self._sums)
            self._sums.append(0 if opaque else _checksum(storage, read.size, self._device))
        return read

    def _write(self, tensor: Tensor, operator: _Operator, call: Call) -> None:
        storage = tensor.untyped_storage()
        # An accelerator's copy to the host may not have arrived when it is read.
        origin = operator.origin if tensor.device == self._device else Origin.FOREIGN
        # A reduced loss lies at the start of a larger storage, whose rest holds anything.
        size = int(tensor.storage_offset()) * tensor.element_size() + _span(tensor)
        if old := self._reads.get(storage):
            size = max(size, old.size)
            read = Read(old.key, operator.name, origin, old.dtype, old.shape, size, old.is_older)
        else:
            read = Read(next(self._keys), operator.name, origin, tensor.dtype, tensor.shape, size)
        self._reads[storage] = read
        if operator.name.endswith("empty_strided") and size > tensor.nbytes:
            # torch fills the elements, but not the gaps between them.
            tensor.as_strided([size // tensor.element_size()], [1], 0).zero_()
        is_copy = operator.name in _COPIES and (operator.name == "clone" or size > 8)
        if tensor.is_floating_point() and not is_copy:
            call.computed.add(read.key)

    def _random_state(self) -> int:
        if self._device.type == "cpu":
            return _crc(torch.get_rng_state())
        own = torch.get_device_module(self._device).get_rng_state(self._device)
        return _crc(torch.cat([torch.get_rng_state(), own]))

    def _current_stream(self) -> torch.Stream | None:
        return None if self._device.type == "cpu" else torch.accelerator.current_stream()


@functools.cache
def _describe(func: Any) -> _Operator | None:
    """None for one that touches no values."""
    name = func.__name__.partition(".")[0]
    if not hasattr(func, "_schema"):  # a higher-order operator, which runs Python code
        return _Operator(name, [], Origin.STORED, False)
    is_view = func.is_view and name not in _VIEWS_OR_COPIES
    if is_view or torch.Tag.inplace_view in func.tags or func.namespace == "profiler":
        return None
    is_collective = "c10d" in func.namespace  # it writes later, with what other ranks send
    written = [
        (position, argument.name)
        for position, argument in enumerate(func._schema.arguments)
        if is_collective or argument.is_write or argument.name in _STATISTICS
    ]
    origin = Origin.COMPUTED if func.namespace == "aten" and "empty" not in name else Origin.STORED
    is_random = torch.Tag.nondeterministic_seeded in func.tags
    return _Operator(name, written, Origin.FOREIGN if is_collective else origin, is_random)


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, (list, tuple)):
            found += _tensors(value)
        elif isinstance(value, Tensor) and _has_storage(value):
            found.append(value)
    return found


def _has_storage(tensor: Tensor) -> bool:
    return (
        type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        and tensor.layout is torch.strided
        and not (tensor.is_meta or tensor.is_nested or tensor._is_zerotensor())
    )


def _is_pinned(tensor: Tensor, device: torch.device) -> bool:
    return device.type != "cpu" and tensor.is_cpu and tensor.is_pinned()


def _checksum(storage: UntypedStorage, size: int, home: torch.device) -> Tensor | int:
    """The sum of its 64-bit words, so one flipped bit changes it by a power of two."""
    size, device, start, sums = min(size, storage.nbytes()), storage.device, 0, []
    for word, width in _WORDS:
        if count := (size - start) // width:
            words = torch.empty(0, dtype=word, device=device)
            sums.append(words.set_(storage, start // width, (count,), (1,)).sum())
            start += count * width
    total = sum(sums[1:], sums[0]) if sums else 0
    return total if device == home and device.type != "cpu" else int(total)


def _mark(storage: UntypedStorage) -> object:
    """Tells it from one with the same words in another order, which has the same sum."""
    if (size := storage.nbytes()) <= 8:
        return None
    if storage.device.type == "cpu" and size <= _SMALL_BYTES:
        return zlib.crc32((ctypes.c_char * size).from_address(storage.data_ptr()))
    return weakref.ref(storage)


def _crc(tensor: Tensor) -> int:
    """Of a tensor on the host. Unlike a sum, it changes with the elements' order."""
    return zlib.crc32((ctypes.c_char * _span(tensor)).from_address(tensor.data_ptr()))


def _span(tensor: Tensor) -> int:
    """The bytes from its first element to its last."""
    if tensor.is_contiguous():
        return tensor.nbytes
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()
