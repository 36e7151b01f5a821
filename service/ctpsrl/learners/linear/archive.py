"""Saving frozen dataclasses as NumPy archives of plain arrays and JSON, without pickle."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import Field, fields, is_dataclass
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

Packed = TypeVar("Packed")

FORMAT = 1


def pack(value: object) -> bytes:
    """Serialise a dataclass. Equal values always give the same bytes."""
    arrays: dict[str, Any] = {}
    outline = json.dumps({"format": FORMAT, "value": _outline(value, arrays)})
    buffer = io.BytesIO()
    np.savez(buffer, outline=np.frombuffer(outline.encode(), np.uint8), **arrays)
    return buffer.getvalue()


def unpack(kind: type[Packed], content: bytes) -> Packed:
    """Rebuild a dataclass, which validates itself. Raise ValueError if the bytes are damaged."""
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            outline = json.loads(arrays["outline"].tobytes())
            require(outline["format"] == FORMAT, f"format {outline['format']} is not {FORMAT}")
            return cast(Packed, _rebuild(kind, outline["value"], arrays))
    except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as fault:
        raise ValueError(f"These bytes are not a whole {kind.__name__}: {fault}") from fault


def require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def require_shape(array: NDArray[Any], *shape: int) -> None:
    require(array.shape == shape, f"an array is {array.shape}, and not {shape}")


def require_indices(indices: NDArray[Any], end: int) -> None:
    require(((indices >= 0) & (indices < end)).all(), f"an index is not below {end}")


def _outline(value: object, arrays: dict[str, Any]) -> object:
    if isinstance(value, np.ndarray):
        name = f"array{len(arrays)}"
        arrays[name] = np.ascontiguousarray(value)
        return name
    if is_dataclass(value):
        # Leaving out defaults keeps the bytes, and so the digest, of what was stored before them.
        stored = [f for f in fields(value) if not _is_default(f, getattr(value, f.name))]
        return {each.name: _outline(getattr(value, each.name), arrays) for each in stored}
    if isinstance(value, tuple):
        return [_outline(each, arrays) for each in value]
    return value


def _is_default(field: Field[Any], value: object) -> bool:
    return (
        type(value) is type(field.default)
        and not (value and isinstance(value, tuple))
        and value == field.default
    )


def _rebuild(kind: Any, outline: Any, arrays: Mapping[str, NDArray[Any]]) -> object:
    if get_origin(kind) is np.ndarray:
        array, [scalar] = arrays[outline], get_args(get_args(kind)[1])
        require(array.dtype == scalar and np.isfinite(array).all(), "an array has wrong values")
        return np.ascontiguousarray(array)
    if get_origin(kind) is tuple:
        return tuple(_rebuild(get_args(kind)[0], each, arrays) for each in outline)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        # A field with a default may be absent, so that one can be added to a stored class.
        names = [each.name for each in fields(kind) if each.name in outline]
        return kind(**{name: _rebuild(hints[name], outline[name], arrays) for name in names})
    require(type(outline) is kind, f"{outline!r} is not of type {kind.__name__}")
    return outline
