"""`save` and `load`: round trips, atomic writing, and files that are cut, foreign or hostile."""

import argparse
import collections
import io
import json
import os
import pickle
import random
import signal
import stat
import struct
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import oarlock as ol
from oarlock import nn
from oarlock._files import _atomic, _paddle

from .support import assert_close, normal, run

STORED = Path(__file__).parent / "stored"
DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
FORMATS = {f"protocol-{protocol}": {"protocol": protocol} for protocol in (2, 3, 4, 5)}
FORMATS["safetensors"] = {"safetensors": True}


def weights():
    grid = ol.arange(6).reshape([2, 3])
    tied = ol.ones([2])
    odd = {"turned": grid.T, "strided": grid[:, ::2], "scalar": ol.ones([]), "empty": ol.ones([0, 3])}
    return {dtype: grid.astype(dtype) for dtype in DTYPES} | odd | {"tied": tied, "tied.again": tied}


def checkpoint():
    plain = [None, True, -(2**70), float("inf"), "é\ud800", (), {}, {(1, "a"): [0.5]}]
    return {"model": weights(), "epoch": 3, 7: plain, "a": {"b": ol.ones([1])}, "a.b": (ol.zeros([1]), 1)}


def spelled(value):
    """Something that is equal only for equal types and values."""
    if isinstance(value, ol.Tensor | np.ndarray):
        return type(value) is np.ndarray, str(value.dtype), list(value.shape), value.tolist()
    if isinstance(value, dict):
        return [(key, spelled(item)) for key, item in value.items()]
    return type(value), [spelled(item) for item in value] if isinstance(value, list | tuple) else value


def dumped(obj, **options):
    stream = io.BytesIO()
    ol.save(obj, stream, **options)
    return stream.getvalue()


def loaded(data, **options):
    return ol.load(io.BytesIO(data), **options)


# Round trips


@pytest.mark.parametrize("make", [weights, checkpoint, dict, list, lambda: ol.ones([2], "bfloat16")])
@pytest.mark.parametrize("form", FORMATS)
def test_what_is_saved_comes_back(form, make):
    data = dumped(make(), **FORMATS[form])
    assert spelled(loaded(data)) == spelled(make())
    assert spelled(loaded(dumped(loaded(data, return_numpy=True), **FORMATS[form]))) == spelled(make())


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_other_plain_data_comes_back_from_our_pickles_and_from_numpys(protocol):
    arrays = [np.asfortranarray(normal(2, 3)), np.array(["a", "bc"]), np.uint32([7]), np.uint8([1]), np.uint8([1])]
    others = [b"", b"\xff", bytearray(b"ab"), bytearray(), 1j, {1}, frozenset({(2,)}), np.dtype("int8")]
    value = collections.OrderedDict(a=arrays, b=others, c=[np.float16(0.5), np.uint64(2**63), np.complex64(1j)])
    for data in (dumped(value, protocol=protocol), pickle.dumps(value, protocol)):
        assert spelled(loaded(data, return_numpy=True)) == spelled(value)
    assert loaded(pickle.dumps(np.array([1, 2], ">i4"), protocol)).tolist() == [1, 2]


def test_loaded_tensors_are_writable_and_separate():
    state = loaded(dumped(weights()))
    state["tied"].set_value(ol.zeros([2]))
    assert state["tied.again"].tolist() == [1, 1]


def test_a_large_tensor_is_split_for_the_old_protocols(monkeypatch):
    monkeypatch.setattr(_paddle, "_LARGEST_PIECE", 10)
    data = dumped(weights(), protocol=2)
    assert b"float32@@.2" in data and dict(spelled(loaded(data))) == dict(spelled(weights()))


def test_a_stream_holds_one_object_after_another():
    stream = io.BytesIO()
    for options in ({}, {"safetensors": True}, {"use_binary_format": True}, {"pickle_protocol": 2}):
        ol.save(ol.ones([200]), stream, **options)
    stream.write(b"\x80\x04]")
    stream.seek(0)
    assert [ol.load(stream).sum().item() for _ in range(4)] == [200] * 4
    with pytest.raises(ValueError, match="cut short"):
        ol.load(stream)
    assert stream.read() == b"\x80\x04]"


def test_the_safetensors_library_and_we_read_each_others_files(tmp_path):
    path = tmp_path / "model.safetensors"
    arrays = {key: tensor.numpy() for key, tensor in weights().items()}
    ol.save(weights(), path)
    assert dict(spelled(safetensors.numpy.load_file(path))) == dict(spelled(arrays))
    safetensors.numpy.save_file(arrays, path)
    assert dict(spelled(ol.load(path))) == dict(spelled(weights()))


def test_our_pickles_name_nothing_private_to_one_version_of_numpy():
    assert b"core" not in dumped([checkpoint(), normal(2), np.float32(1), np.bool_(True), np.str_("a")])


def trained(steps):
    with ol.utils.unique_name.guard():
        layer = nn.Linear(2, 2, nn.initializer.Constant(1))
    layer.to(dtype="bfloat16")
    layer.bias.stop_gradient = True
    schedule = ol.optimizer.lr.LinearWarmup(ol.optimizer.lr.StepDecay(0.1, 1), 1, 0.01, 0.1)
    optimizer = ol.optimizer.Adam(schedule, parameters=layer.parameters(), multi_precision=True)
    for step in range(steps):
        layer.weight.grad = ol.full([2, 2], step + 1, "bfloat16")
        optimizer.step()
        schedule.step()
    return layer, optimizer


# The files in stored/ stand for what users have on disk. Never write them again: add new ones beside them.


@pytest.mark.parametrize("name", ["0.1-checkpoint.pdparams", "0.1-protocol2.pdparams", "0.1-checkpoint.safetensors"])
def test_stored_checkpoints_open(name):
    assert spelled(ol.load(STORED / name)) == spelled(checkpoint())


@pytest.mark.parametrize("name", ["0.1-weights.pdparams", "0.1-weights.safetensors"])
def test_stored_weights_open(name):
    assert spelled(ol.load(STORED / name)) == spelled(weights())


@pytest.mark.parametrize("name", ["0.1-adam.pdopt", "0.1-adam.safetensors"])
def test_stored_optimizer_state_opens(name):
    (layer, original), (fresh, resumed) = trained(2), trained(0)
    resumed.set_state_dict(ol.load(STORED / name))
    fresh.set_state_dict(layer.state_dict())
    expected, found = original.state_dict(), resumed.state_dict()
    assert list(found) == list(expected) and found.pop("LR_Scheduler") == expected.pop("LR_Scheduler")
    for key, tensor in (expected.pop("master_weights") | expected).items():
        assert_close((found["master_weights"] | found)[key], tensor)


@pytest.mark.parametrize("protocol", [2, 5])
def test_pickles_written_under_numpy_1_open(protocol):
    state = ol.load(STORED / f"numpy1-protocol{protocol}.pdparams")
    assert state["w"].tolist() == [[1, 2], [3, 4]] and state["w"].name == "linear_0.w_0"
    assert state["options"] == {"best": 0.5}


# Saving


def nested(depth, kind=list):
    value = 0
    for _ in range(depth):
        value = kind([value])
    return value


def doubled(times):
    value = (0,)
    for _ in range(times):
        value = (value, value)
    return value


def cycle():
    value = []
    value.append({"self": value})
    return value


UNLOADABLE = {
    "layer": (lambda: nn.Linear(1, 1), "state_dict"),
    "object": (lambda: {"args": argparse.Namespace()}, "Namespace"),
    "function": (lambda: {print: 1}, "running code"),
    "alike": (lambda: {Path("a"): 1, "a": 2}, "saved alike"),
    "objects": (lambda: np.array([{}]), "NumPy's object"),
    "records": (lambda: np.zeros(1, "i4,i4"), "would refuse"),
    "deep": (lambda: nested(5000), "nested"),
    "doubled": (lambda: doubled(40), "same containers"),
    "cycle": (cycle, "contains itself"),
    "integer": (lambda: 1 << 9000, "integer"),
    "long-tuple": (lambda: (0,) * 1_000_001, "too many"),
    "reserved": (lambda: {"UnpackBigParamInfor@@": 1}, "Rename"),
}


@pytest.mark.parametrize("name", UNLOADABLE)
def test_save_refuses_what_load_would_and_keeps_the_old_file(name, tmp_path):
    make, message = UNLOADABLE[name]
    ol.save(1, tmp_path / "run")
    with pytest.raises(ValueError, match=message):
        ol.save(make(), tmp_path / "run")
    assert ol.load(tmp_path / "run") == 1 and os.listdir(tmp_path) == ["run"]


@pytest.mark.parametrize("kind", [list, frozenset, lambda items: collections.OrderedDict(a=items[0])])
def test_the_deepest_object_that_saves_also_loads(kind):
    assert loaded(dumped(nested(50, kind), protocol=2)) == nested(50, kind)


@pytest.fixture(params=["nameless", "named", "unlinkable"])
def any_file_system(request, monkeypatch):
    def fail(*args, **options):
        raise PermissionError

    if request.param == "named":
        monkeypatch.setattr(_atomic, "_open_nameless", lambda folder: None)
    elif request.param == "unlinkable":
        monkeypatch.setattr(os, "link", fail)


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_failed_save_leaves_the_old_file_and_no_litter(call, tmp_path, monkeypatch, any_file_system):
    def fail(*args):
        raise OSError("No space left on device")

    ol.save(1, tmp_path / "run")
    monkeypatch.setattr(os, call, fail)
    with pytest.raises(OSError, match="No space"):
        ol.save(2, tmp_path / "run")
    assert ol.load(tmp_path / "run") == 1 and os.listdir(tmp_path) == ["run"]


def test_a_killed_save_leaves_the_old_file(tmp_path):
    ol.save(1, tmp_path / "run")
    script = "import os, oarlock; os.fsync = lambda _: os.kill(os.getpid(), 9); oarlock.save(2, 'run')"
    assert run(sys.executable, "-c", script, cwd=tmp_path).returncode == -signal.SIGKILL
    assert ol.load(tmp_path / "run") == 1
    if (nameless := _atomic._open_nameless(str(tmp_path))) is not None:
        nameless.close()
        assert os.listdir(tmp_path) == ["run"]


def test_many_writers_and_readers_share_one_path(tmp_path, any_file_system):
    def write_and_read(number):
        ol.save(ol.full([50_000], number), tmp_path / "new" / "run")
        return len(set(ol.load(tmp_path / "new" / "run").tolist()))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(12))) == {1}
    assert os.listdir(tmp_path / "new") == ["run"]


def test_permissions_and_links_are_respected(tmp_path, any_file_system):
    target, link = tmp_path / ("x" * 250), tmp_path / "latest"
    link.symlink_to(target.name)
    (tmp_path / "usual").touch()
    ol.save(1, link)
    assert target.stat().st_mode == (tmp_path / "usual").stat().st_mode
    target.chmod(0o640)
    ol.save(2, link)
    assert link.is_symlink() and ol.load(target) == 2 and stat.S_IMODE(target.stat().st_mode) == 0o640


def test_a_pipe_is_written_into_and_never_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        ol.save(1, pipe)
        assert loaded(reader.read()) == 1 and pipe.is_fifo()
    with pytest.raises(ValueError, match="not a plain file"):
        ol.load(pipe)


@pytest.mark.parametrize(
    "fault, message",
    [
        (lambda folder: ol.save(1, f"{folder}/"), "name of a file"),
        (lambda folder: ol.save(1, folder), "Is a directory"),
        (lambda folder: ol.save(folder, {}), "path or a binary stream"),
        (lambda folder: ol.save(1, folder / "x", 1), "from 2 to 5"),
        (lambda folder: ol.save({}, folder / "x", use_binary_format=True), "one tensor"),
        (lambda folder: ol.save({"a": b""}, folder / "x.safetensors"), "bytes at 'a'"),
        (lambda folder: ol.load(folder), "a folder"),
        (lambda folder: ol.load(folder / "model"), "Did you mean .*model.pdparams"),
        (lambda folder: ol.load(folder / "model.pdparams", safetensors=True), "not a safetensors file"),
        (lambda folder: ol.load(folder, model_filename="m"), "inference model"),
    ],
)
def test_bad_arguments(fault, message, tmp_path):
    ol.save({}, tmp_path / "model.pdparams")
    with pytest.raises((ValueError, TypeError, OSError, NotImplementedError), match=message):
        fault(tmp_path)


# Bad files


class Reduces:
    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


def array_of(shape, dtype, data):
    return Reduces(np.ndarray, ((0,),), (1, shape, dtype, False, data))


def table(entries, data=b"", **metadata):
    header = entries if isinstance(entries, str) else json.dumps({"__metadata__": metadata} | entries)
    return struct.pack("<Q", len(header)) + header.encode() + data


def entry(shape, start, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def chain(length):
    links = [[]]
    for _ in range(length):
        links.append([links[-1]])
    return links


BYTE, BLOCK = np.dtype("uint8"), bytes(100_000)
PIECES = {"p": np.zeros(9), "UnpackBigParamInfor@@": {"w": {"OriginShape": (18,), "slices": ["p", "p"]}}}
BAD_FILES = {
    "empty": (b"", "empty"),
    "text": (b"<html>Not found</html>", "starts with b'<html>"),
    "zeros": (bytes(4096), "neither"),
    "zip": (b"PK\x03\x04" + bytes(40), "zip archive"),
    "old-torch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "torch.save"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "function": (pickle.dumps(Reduces(print, ("ran",))), "'builtins.print', and loading never runs code"),
    "eval": (pickle.dumps(Reduces(eval, ("print('ran')", {}))), "never runs code"),
    "class": (pickle.dumps(argparse.Namespace(a=1), 2), "argparse.Namespace"),
    "module": (b"\x80\x02cthis\ns\n.", "never runs code"),
    "objects": (pickle.dumps(np.array([{}])), "dtype 'O8'"),
    "records": (pickle.dumps(np.zeros(1, "i4,O")), "dtype 'V12'"),
    "allocation": (pickle.dumps(Reduces(np.ndarray, ((2**40,),))), "damaged"),
    "bytearray": (pickle.dumps(Reduces(bytearray, (2**40,))), "where bytes belong"),
    "shape": (pickle.dumps(array_of((2**40,), BYTE, b"abc")), "comes with 3 bytes"),
    "negative": (pickle.dumps(array_of((-1,), BYTE, b"abc")), "shape"),
    "characters": (pickle.dumps(array_of((1,), np.dtype("U1"), b"\xff" * 4)), "do not exist"),
    "reused-bytes": (pickle.dumps([array_of((100_000,), BYTE, BLOCK) for _ in range(1000)]), "same bytes"),
    "reused-piece": (pickle.dumps(PIECES), "damaged"),
    "length": (b"\x80\x04\x8e" + struct.pack("<Q", 2**40), "cut short"),
    "frame": (b"\x80\x04\x95" + struct.pack("<Q", 2**40) + b"N.", "cut short"),
    "integer": (pickle.dumps(1 << 90_000), "integer"),
    "memo": (b"\x80\x02Nr\xff\xff\xff\x7f.", "out of turn"),
    "marks": (b"\x80\x02" + b"(" * 1_000_000, "nested"),
    "deep-key": (b"\x80\x02})" + b"\x85" * 30_000 + b"Ns.", "nested"),
    "chain": (pickle.dumps(chain(2000)), "nested"),
    "doubled": (pickle.dumps(doubled(60)), "same containers"),
    "cycle": (pickle.dumps(cycle()), "contains itself"),
    "collisions": (pickle.dumps({k * (2**61 - 1) for k in range(500)}), "hash alike"),
    "header-length": (struct.pack("<Q", 2**31) + b"{}", "header takes"),
    "header-depth": (table('{"a":' + "[" * 100_000), "damaged"),
    "header-twice": (table('{"a":1,"a":1}'), "twice"),
    "overlap": (table({"a": entry([2], 0, 2), "b": entry([2], 0, 2)}, b"ab"), "overlap"),
    "huge-tensor": (table({"a": entry([2**40], 0, 2**40)}), "cut short"),
    "trailing": (table({"a": entry([1], 0, 1)}, b"ab"), "follow its last tensor"),
    "unknown-dtype": (table({"a": entry([1], 0, 1, "F8_E4M3")}, b"a"), "F8_E4M3"),
    "outline": (table({"a": entry([1], 0, 1)}, b"a", **{"oarlock.outline": "[]"}), "no place for 'a'"),
    "binary": (bytes(16) + b"\x09\0\0\0\x08\x05\x10\xff\xff\xff\xff\xff\x01", "cut short"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_a_quick_clear_error_in_little_memory(name, tmp_path, capsys):
    data, message = BAD_FILES[name]
    (path := tmp_path / "model.pdparams").write_bytes(data)
    load, start = ol.load, time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"Cannot load .*model.pdparams: .*{message}"):
            load(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5e6 and time.process_time() - start < 3 and not capsys.readouterr().out


def sample(form):
    if form == "binary":
        return dumped(ol.ones([2, 3]), use_binary_format=True)
    return dumped({"w": ol.ones([2], "bfloat16"), "more": [np.float32(1), (2, {"a": normal(2)})]}, **FORMATS[form])


@pytest.mark.parametrize("form", [*FORMATS, "binary"])
def test_every_cut_is_noticed(form):
    data = sample(form)
    for length in range(len(data)):
        with pytest.raises(ValueError, match="Cannot load"):
            loaded(data[:length])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [*FORMATS, "binary"])
def test_a_mutated_file_loads_or_gets_our_error(form):
    original, dice = sample(form), random.Random(form)
    for _ in range(800):
        data = bytearray(original)
        for _ in range(dice.randint(1, 3)):
            at, other = dice.randrange(len(data)), dice.randrange(len(data))
            patch = dice.choice([dice.randbytes(1), b"\xff" * 4, b"", data[other : other + dice.randint(1, 9)]])
            data[at : at + dice.choice([0, 1, len(patch)])] = patch
        try:
            loaded(data)
        except ValueError as error:
            assert str(error).startswith("Cannot load this stream: ")


@pytest.mark.parametrize("safetensors", [False, True])
def test_paths_and_subclasses_of_containers_are_saved_plain(safetensors):
    point = collections.namedtuple("Point", "x y")(1, Path("a/b"))
    stream = io.BytesIO()
    given = {"log": collections.defaultdict(list, loss=[point]), "seen": collections.Counter("aa")}
    ol.save(given, stream, safetensors=safetensors)
    stream.seek(0)
    assert repr(ol.load(stream)) == repr({"log": {"loss": [(1, "a/b")]}, "seen": {"a": 2}})


@pytest.mark.parametrize("bad", [argparse.Namespace(), np.array([{}]), 1 << 9000, {print: 1}], ids=range(4))
def test_a_refusal_says_where(bad):
    with pytest.raises(ValueError, match=r"at \['config'\]\[1\]\['args'\]"):
        ol.save({"epoch": 1, "config": [0, {"seed": 1, "args": bad}]}, io.BytesIO())
