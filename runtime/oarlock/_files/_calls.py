"""`save` and `load`: their arguments, and the choice of format."""

from __future__ import annotations

import contextlib
import os
import reprlib
from typing import IO, Any

from oarlock_comm.spans import CHECKPOINT, span

from . import _binary, _paddle, _safetensors
from ._arrays import Source
from ._atomic import replacing
from ._survey import Survey
from ._unpickle import is_pickle
from ._walk import Refusal

Location = str | os.PathLike[str] | IO[bytes]

# What Python raises when a part of a file is not of the type or the size that its position calls for.
_MISFITS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_FOREIGN = {
    b"PK\x03\x04": "a zip archive, such as torch.save or numpy.savez writes",
    b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": "a file of torch.save",
    b"\x93NUMPY": "a .npy file, for numpy.load",
    b"\x89HDF": "an HDF5 file",
    b"\x1f\x8b": "compressed with gzip",
    b"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the file",
}


class NoSuchFile(FileNotFoundError, ValueError):
    """Paddle raises a ValueError for it, which scripts catch."""


@span(CHECKPOINT, "save")
def save(
    obj: Any,
    path: Location,
    protocol: int = 4,
    *,
    use_binary_format: bool = False,
    safetensors: bool = False,
    pickle_protocol: int | None = None,
) -> None:
    """Write a state dict, or any nest of plain containers, tensors, arrays, numbers and strings.

    The format is Paddle's pickle, or safetensors if that is asked for or is the path's extension. A file is
    replaced whole or not at all, and missing folders are made. `use_binary_format` writes one tensor in Paddle's
    binary form. `pickle_protocol` is an older name for `protocol`.
    """
    protocol = protocol if pickle_protocol is None else pickle_protocol
    if not isinstance(protocol, int) or not 2 <= protocol <= 5:
        raise ValueError(f"save takes a pickle protocol from 2 to 5, not {protocol!r}.")
    name = _name_of(path, "save", "write")
    if name is not None and not os.path.basename(name):
        raise ValueError(f"save needs the name of a file, but {name!r} has none. Add one, such as model.pdparams.")
    safetensors = safetensors or (name or "").lower().endswith(".safetensors")
    if safetensors and use_binary_format:
        raise ValueError("save cannot write safetensors with use_binary_format. Choose one.")
    given: Any = path
    try:
        plain = Survey(obj).plain
        with contextlib.nullcontext(given) if name is None else replacing(name) as stream:
            if use_binary_format:
                _binary.write(plain, stream)
            elif safetensors:
                _safetensors.write(plain, stream)
            else:
                _paddle.write(plain, stream, protocol)
    except Refusal as refusal:
        raise ValueError(f"Cannot save this {type(obj).__name__}{_whereabouts(refusal)}: {refusal}") from None


def _whereabouts(refusal: Refusal) -> str:
    brief = reprlib.Repr()
    brief.maxstring, brief.maxlevel = 200, 2
    keys = ["..." if isinstance(key, int) and key.bit_length() > 64 else brief.repr(key) for key in refusal.keys]
    return f", at [{']['.join(keys)}]" if keys else ""


@span(CHECKPOINT, "load")
def load(
    path: Location,
    *,
    return_numpy: bool = False,
    keep_name_table: bool | None = None,
    safetensors: bool = False,
    model_filename: None = None,
    params_filename: None = None,
) -> Any:
    """Read what `save` wrote, here or in Paddle, or a safetensors file. No code from the file is ever run.

    The content decides the format, and `safetensors` insists on that one. Tensors go on the current place, or
    with `return_numpy` stay arrays. `keep_name_table` keeps a pickled state dict's table of tensor names.
    A stream is left at the end of the object, or where it was if this fails.
    """
    if model_filename is not None or params_filename is not None:
        raise NotImplementedError(
            "model_filename and params_filename name parts of an inference model's folder, which load does not "
            "read. Load the folder in Paddle, and save its state dict."
        )
    name = _name_of(path, "load", "read")
    if name is not None and not os.path.isfile(name):
        raise _missing(name)
    given: Any = path
    with contextlib.nullcontext(given) if name is None else open(name, "rb") as stream:
        start = stream.tell()
        try:
            source = Source(stream)
            obj = _read(source, return_numpy, bool(keep_name_table), safetensors)
            if name is not None and source.left and _safetensors.is_safetensors(source.head):
                raise Refusal(f"it is damaged: {source.left:,} bytes follow its last tensor.")
            return obj
        except _MISFITS as error:
            stream.seek(start)
            # Another error's own text could quote any amount of the file.
            reason = error if isinstance(error, Refusal) else f"it is damaged ({type(error).__name__}). Copy it again."
            raise ValueError(f"Cannot load {name or 'this stream'}: {reason}") from None


def _read(source: Source, return_numpy: bool, keep_name_table: bool, only_safetensors: bool) -> Any:
    head = source.head
    if _safetensors.is_safetensors(head):
        return _safetensors.read(source, return_numpy)
    for magic, description in _FOREIGN.items():
        if head.startswith(magic):
            raise Refusal(f"it is {description}. Only Paddle's files and safetensors can be loaded.")
    if only_safetensors:
        raise Refusal("it is not a safetensors file.")
    if is_pickle(head):
        return _paddle.read(source, return_numpy, keep_name_table)
    if _binary.is_binary(head):
        return _binary.read(source, return_numpy)
    raise Refusal(f"it is neither Paddle's file nor safetensors. It starts with {head!r}." if head else "it is empty.")


def _name_of(path: object, caller: str, method: str) -> str | None:
    if isinstance(path, str | os.PathLike):
        return os.fsdecode(path)
    if not hasattr(path, method):
        raise TypeError(f"{caller} takes a path or a binary stream such as BytesIO, not {type(path).__name__}.")
    return None


def _missing(name: str) -> Exception:
    if os.path.exists(name):
        return ValueError(f"Cannot load {name}: it is {'a folder' if os.path.isdir(name) else 'not a plain file'}.")
    near = [name + ending for ending in (".pdparams", ".pdopt", ".safetensors") if os.path.isfile(name + ending)]
    return NoSuchFile(f"Cannot load {name}: there is no such file." + (f" Did you mean {near[0]}?" if near else ""))
