"""A strict stand-in for CuPy, over NumPy, so that the GPU place runs without a GPU.

With this folder on PYTHONPATH, `set_device("gpu")` finds it. As CuPy does, it refuses to become a NumPy array by
itself or to mix with one, gives 0-d arrays for scalars, and wraps indices that are out of range. It counts each time
that the host reads from it, and notes every name and keyword that is used, to be looked up in the real CuPy.
"""

import atexit
import functools
import json
import operator
import os
import re
import types

import numpy as np

IS_STAND_IN = True
host_reads = 0
_used = set()

# CuPy's versions wait for the GPU, to learn the result's shape.
_WAITING = {"argwhere", "bincount", "compress", "extract", "flatnonzero", "nonzero", "unique"}
_FROM_HOST = {"array", "asarray", "ascontiguousarray", "from_dlpack"}
# CuPy adds at indices by atomics, which exist for these alone.
_ATOMIC = ["int32", "int64", "uint32", "uint64", "float16", "float32", "float64"]


@atexit.register
def _write_used():
    if folder := os.environ.get("STAND_IN_LOG"):
        with open(os.path.join(folder, f"{os.getpid()}.json"), "w") as log:
            json.dump(sorted(_used), log)


def _note(name, keywords=()):
    _used.update([name, *(f"{name}({keyword})" for keyword in keywords)])


def _noted(name):
    def decorate(function):
        @functools.wraps(function)
        def call(*args, **kwargs):
            _note(name, kwargs)
            return function(*args, **kwargs)

        return call

    return decorate


def _read():
    global host_reads
    host_reads += 1


def _inner(value, allows_host=False):
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, np.ndarray) and not allows_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(_inner(item, allows_host) for item in value)
    return value


def _outer(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_outer, value))
    return value


def _forward(name, function):
    last = name.rpartition(".")[2]

    def call(*args, **kwargs):
        _note(name, kwargs)
        if last in _WAITING:
            _read()
        if isinstance(function, np.ufunc) and any(isinstance(arg, list | tuple) for arg in args):
            raise TypeError("Unsupported type <class 'list'>")
        if last == "at" and args[0].dtype.name not in _ATOMIC:
            raise TypeError(f"{name} does not support {args[0].dtype}")
        given = [_inner(arg, last in _FROM_HOST) for arg in args]
        if last == "at":
            given[1] = _wrapped(given[0], given[1])
        result = function(*given, **{key: _inner(value) for key, value in kwargs.items()})
        if last in _FROM_HOST and last != "from_dlpack" and not isinstance(args[0], ndarray):
            result = result.copy()
        if last == "count_nonzero":
            result = np.asarray(result)
        return kwargs["out"] if kwargs.get("out") is not None else _outer(result)

    return call


class _Names:
    """A NumPy function or module, with what hangs on it."""

    def __init__(self, name, target):
        self._name, self._target = name, target

    def __call__(self, *args, **kwargs):
        return _forward(self._name, self._target)(*args, **kwargs)

    def __getattr__(self, name):
        return _look_up(f"{self._name}.{name}", getattr(self._target, name))


def _look_up(name, found):
    _note(name)
    is_function = callable(found) and not isinstance(found, type)
    return _Names(name, found) if is_function or isinstance(found, types.ModuleType) else found


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _look_up(name, getattr(np, name))


def _wrapped(array, key):
    """The key, with its integer arrays brought into range."""
    parts = list(key) if isinstance(key, tuple) else [key]
    widths = [
        0 if part is None or part is ... or isinstance(part, bool) else part.ndim if _is_mask(part) else 1
        for part in parts
    ]
    axis = 0
    for position, (part, width) in enumerate(zip(parts, widths)):
        if _is_mask(part):
            _read()
        elif isinstance(part, np.ndarray) and axis < array.ndim and array.shape[axis]:
            parts[position] = part % np.int64(array.shape[axis])
        axis += array.ndim - sum(widths) if part is ... else width
    return tuple(parts)


def _is_mask(part):
    return isinstance(part, np.ndarray) and part.dtype == bool


class ndarray:
    __slots__ = ("__weakref__", "_host")
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host):
        self._host = host

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    @property
    def __cuda_array_interface__(self):
        """With a host address, so that any MPI can play one that takes GPU memory."""
        return self._host.__array_interface__ | {"stream": None}

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self._host.ctypes.data)

    @property
    def device(self):
        return types.SimpleNamespace(compute_capability="90")

    def __dlpack__(self, stream=None, **options):
        return self._host.__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, int(os.environ.get("STAND_IN_DEVICE", "0"))

    def __getattr__(self, name):
        if name.startswith("_") or name == "ctypes":
            raise AttributeError(name)
        found = getattr(self._host, name)
        if not callable(found):
            _note(f"ndarray.{name}")
            return _outer(found)
        if name in ("item", "tolist", "tobytes"):
            _read()
        return _forward(f"ndarray.{name}", found)

    @_noted("ndarray.get")
    def get(self, stream=None, out=None, blocking=True):
        if out is None:
            _read()
            return self._host.copy()
        out[...] = self._host
        return out

    @_noted("ndarray.set")
    def set(self, arr, stream=None):
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype)
        self._host[...] = arr

    def __getitem__(self, key):
        key = _wrapped(self._host, _inner(key))
        return _outer(self._host[key if any(part is ... for part in key) else (*key, ...)])

    def __setitem__(self, key, value):
        if isinstance(value, list | tuple):
            raise TypeError("Unsupported type <class 'list'>")
        self._host[_wrapped(self._host, _inner(key))] = _inner(value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __copy__(self):
        return self.copy()

    def __reduce__(self):
        return ndarray, (self.get(),)

    def __repr__(self):
        return repr(self.get())


_BITWISE = ("and", "or", "xor", "lshift", "rshift")


def _operator(name):
    def method(self, *others):
        if any(isinstance(other, list | tuple) for other in others):
            raise TypeError("Unsupported type <class 'list'>")
        result = getattr(self._host, name)(*map(_inner, others))
        return self if result is self._host and name.startswith("__i") else _outer(result)

    return method


def _conversion(convert):
    def method(self):
        _read()
        return convert(self._host.item())

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", *_BITWISE):
    for _form in ("", "r", "i"):
        setattr(ndarray, f"__{_form}{_name}__", _operator(f"__{_form}{_name}__"))
for _name in ["eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"]:
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _name, _convert in {"bool": bool, "int": int, "float": float, "index": operator.index}.items():
    setattr(ndarray, f"__{_name}__", _conversion(_convert))


launched = set()


def RawKernel(code, name):
    """It computes nothing, but checks each launch against the C signature, as CUDA would not."""
    code = re.sub(r"RULE\((\w+)\) \{", r"KERNEL \1(const Chunk* chunks, const T* settings, Index width) {", code)
    parameters = re.search(rf"KERNEL {name}\((.*?)\)", code, re.S)[1].replace("const", "").split(",")
    pointees = {"T": "d" if code.startswith("typedef double") else "f", "double": "d", "unsigned char": "B"}

    def launch(grid, block, arguments):
        launched.add(name)
        assert all(type(length) is int and length > 0 for length in grid + block) and block[0] % 32 == 0
        for parameter, argument in zip(map(str.strip, parameters), arguments, strict=True):
            kind, is_pointer, _ = parameter.partition("*")
            if not is_pointer:
                assert type(argument) is (int if kind.startswith("Index") else float), (name, parameter)
            elif type(argument) is not int or argument:
                wanted = pointees.get(kind, "u8" if kind.startswith("unsigned") else "i8")
                assert argument.dtype == wanted and argument.flags.c_contiguous, (name, parameter)

    return launch


class _Event:
    """Done only when asked a second time, so that code which does not wait is found out."""

    _asked = False

    @property
    def done(self):
        _note("cuda.Event.done")
        was_asked, self._asked = self._asked, True
        return was_asked


class _Stream:
    @_noted("cuda.Stream")
    def __init__(self, non_blocking=False):
        self._events = []

    @_noted("cuda.Stream.record")
    def record(self):
        self._events = [*self._events[-999:], _Event()]
        return self._events[-1]

    @_noted("cuda.Stream.wait_event")
    def wait_event(self, event):
        pass

    @_noted("cuda.Stream.synchronize")
    def synchronize(self):
        for event in self._events:
            event._asked = True


class _Device:
    @_noted("cuda.Device")
    def __init__(self, device):
        self.id = device

    @_noted("cuda.Device.use")
    def use(self):
        os.environ["STAND_IN_DEVICE"] = str(self.id)

    @_noted("cuda.Device.synchronize")
    def synchronize(self):
        pass


class _RuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status


def _device_count():
    """STAND_IN_GPUS is a count, or minus the code of CUDA's error."""
    count = int(os.environ.get("STAND_IN_GPUS", "1"))
    if count < 0:
        raise _RuntimeError(-count)
    return count


pinned = {}
_runtime = {
    "getDeviceCount": _device_count,
    "driverGetVersion": lambda: int(os.environ.get("STAND_IN_DRIVER", "0")),
    "deviceSynchronize": lambda: None,
    "hostRegister": lambda address, size, flags: pinned.__setitem__(address, size),
    "hostUnregister": pinned.pop,
}
_current_stream = _Stream()
cuda = types.SimpleNamespace(
    Device=_Device,
    Stream=_Stream,
    get_current_stream=_noted("cuda.get_current_stream")(lambda: _current_stream),
    runtime=types.SimpleNamespace(
        CUDARuntimeError=_RuntimeError,
        **{name: _noted(f"cuda.runtime.{name}")(function) for name, function in _runtime.items()},
    ),
)


@_noted("get_default_memory_pool")
def get_default_memory_pool():
    return types.SimpleNamespace(free_all_blocks=_noted("cuda.MemoryPool.free_all_blocks")(lambda: None))
