"""Lists a file written by `torch.save`, in its zip or its legacy form, without running its code.

A pickle can call whatever it can name. Here a name on the allow-list stands for a function that
only records where a tensor lies, and any other name is an error.
"""

import io
import mmap
import pickle
import pickletools
import struct
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

from trtmc.checkpoint.stored import StoredTensor, are_counts, damaged, extent, truncated
from trtmc.errors import Error

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_ZIP_ENTRY = struct.Struct("<4s22xHH")  # signature, then the lengths of the name and the extras


# These are tuples because a pickle may set the attributes of any object that it holds.
class _Type(NamedTuple):
    name: str
    size: int


class _Storage(NamedTuple):
    key: str
    dtype: _Type
    first: int


class _Tensor(NamedTuple):
    storage: _Storage
    dtype: _Type
    first: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_TYPES = {
    "torch.DoubleStorage": _Type("F64", 8),
    "torch.FloatStorage": _Type("F32", 4),
    "torch.HalfStorage": _Type("F16", 2),
    "torch.BFloat16Storage": _Type("BF16", 2),
    "torch.LongStorage": _Type("I64", 8),
    "torch.IntStorage": _Type("I32", 4),
    "torch.ShortStorage": _Type("I16", 2),
    "torch.CharStorage": _Type("I8", 1),
    "torch.ByteStorage": _Type("U8", 1),
    "torch.BoolStorage": _Type("BOOL", 1),
    "torch.ComplexFloatStorage": _Type("C64", 8),
    "torch.storage.UntypedStorage": _Type("U8", 1),
    "torch.float8_e4m3fn": _Type("F8_E4M3", 1),
    "torch.float8_e5m2": _Type("F8_E5M2", 1),
}


def _tensor(parts: tuple[Any, ...], dtype: Any, flags: tuple[Any, ...]) -> _Tensor:
    storage, first, shape, strides = parts[:4]
    dtype = storage.dtype if dtype is None else dtype
    if not (
        isinstance(storage, _Storage)
        and isinstance(dtype, _Type)
        and are_counts([first, *shape, *strides])
        and len(shape) == len(strides)
        and not any(flags)  # a lazily negated or conjugated view
    ):
        raise ValueError("a tensor is invalid")
    return _Tensor(storage, dtype, first, tuple(shape), tuple(strides))


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, path: Path, storages: dict[str, _Type]) -> None:
        super().__init__(io.BytesIO(data), encoding="utf-8")
        self._path = path
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        # Each function is made afresh, so that a pickle cannot alter it for the next one.
        match f"{module}.{name}":
            case "collections.OrderedDict":
                return OrderedDict
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda *parts: _tensor(parts, None, flags=parts[6:])
            case "torch._utils._rebuild_tensor_v3":
                return lambda *parts: _tensor(parts, parts[6], flags=parts[7:])
            case "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case known if known in _TYPES:
                return _TYPES[known]
            case other:
                raise Error(
                    f"{self._path} refers to {other!r}, and only plain tensors are read from a "
                    "pickle, since anything else could run code; save the weights as safetensors"
                )

    def persistent_load(self, identity: Any) -> _Storage:
        kind, dtype, key, _device, _length, *view = identity
        first = view[0][1] if view and view[0] else 0  # early versions saved views of a storage
        if kind != "storage" or not isinstance(dtype, _Type) or not are_counts([first]):
            raise ValueError("a storage is invalid")
        self._storages.setdefault(str(key), dtype)
        return _Storage(str(key), dtype, first)


def _unpickle(file: Any, path: Path, storages: dict[str, _Type]) -> Any:
    """Reads one pickle from the file's position."""
    start = file.tell()
    for opcode, argument, position in pickletools.genops(file):
        # EXT is a second way to name code, and PUT allocates a table as long as its index.
        if opcode.name.startswith("EXT") or (
            opcode.name.endswith("PUT") and int(argument or 0) > (position or 0) - start + 1
        ):
            raise ValueError(f"{opcode.name} is invalid")
    length = file.tell() - start
    file.seek(start)
    return _Unpickler(file.read(length), path, storages).load()


_Spans = dict[str, tuple[int, int]]  # each storage's offset and length, in bytes


def _read_zip(path: Path, file: mmap.mmap) -> tuple[Any, _Spans]:
    if not zipfile.is_zipfile(path):  # the directory comes last
        raise truncated(path)
    with zipfile.ZipFile(path) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries.values()):
            raise Error(f"{path} is compressed, which torch.save never does; save it again")
        if "byteorder" in entries and archive.read(entries["byteorder"]) != b"little":
            raise Error(f"{path} is big-endian; save the weights as safetensors")
        state = _unpickle(io.BytesIO(archive.read(entries["data.pkl"])), path, {})
    spans = {}
    for name, entry in entries.items():
        if name.startswith("data/"):
            signature, *lengths = _ZIP_ENTRY.unpack_from(file, entry.header_offset)
            if signature != b"PK\3\4" or entry.header_offset < 0:
                raise ValueError(f"the entry {name} is invalid")
            start = entry.header_offset + _ZIP_ENTRY.size + sum(lengths)
            spans[name.removeprefix("data/")] = (start, entry.file_size)
    return state, spans


def _read_legacy(path: Path, file: mmap.mmap) -> tuple[Any, _Spans]:
    """Five pickles, then each storage as a 64-bit count and its elements."""
    storages: dict[str, _Type] = {}
    if file[:1] != pickle.PROTO or _unpickle(file, path, storages) != _LEGACY_MAGIC:
        raise damaged(path, "it does not start as a file from torch.save does")
    try:
        _version, _system, state, keys = (_unpickle(file, path, storages) for _ in range(4))
    except ValueError:
        if file.tell() == len(file):
            raise truncated(path) from None
        raise
    spans = {}
    end = file.tell()
    for key in map(str, keys):
        length = int.from_bytes(file[end : end + 8], "little") * storages[key].size
        spans[key] = (end + 8, length)
        end += 8 + length
        if end > len(file):
            raise truncated(path, end)
    return state, spans


def list_torch_file(path: Path) -> dict[str, StoredTensor]:
    size = path.stat().st_size
    if size < 16:
        raise truncated(path)
    with path.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as file:
        try:
            state, spans = (_read_zip if file[:4] == b"PK\3\4" else _read_legacy)(path, file)
        except Error:
            raise
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise damaged(path, f"{type(error).__name__}: {error}") from error

    tensors = {}
    for name, tensor in dict.items(state) if isinstance(state, dict) else ():
        if isinstance(name, str) and isinstance(tensor, _Tensor):
            start, length = spans.get(tensor.storage.key, (0, -1))
            first = (tensor.storage.first + tensor.first) * tensor.dtype.size
            needed = extent(tensor.shape, tensor.strides) * tensor.dtype.size
            if first + needed > length or start + length > size:
                raise damaged(path, f"{name} lies outside its storage")
            tensors[name] = StoredTensor(
                path, start + first, tensor.dtype.name, tensor.shape, tensor.strides
            )
    if not tensors:
        raise Error(f"{path} is not a dictionary of tensors; save the model's state_dict() alone")
    return tensors
