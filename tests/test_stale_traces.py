"""However a function reaches Python state, its compiled form follows that state or says that it runs eagerly."""

import collections
import cProfile
import csv
import dataclasses
import datetime
import enum
import functools
import importlib
import logging
import operator
import os
import random
import signal
import string
import sys
import threading
import time
import types
import warnings

import numpy as np
import psutil
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.jit import to_static
from oarlock.static import InputSpec

from .support import assert_close, leaf, normal

pytestmark = pytest.mark.filterwarnings("error")

LEVEL = 1
NOW = functools.partial(time.time)
GUARDED = []


def guarded(case):
    """A case gives a function of a tensor, and a change after which that function answers otherwise."""
    GUARDED.append(case)
    return case


def setter(owner, name, value=2):
    return lambda: setattr(owner, name, value)


def module_with(source, patch, name="their_settings"):
    patch.setitem(sys.modules, name, module := types.ModuleType(name))
    exec(source, vars(module))
    return module


@guarded
def enum_attribute(_):
    class Mode(enum.IntEnum):
        FAST = 1

    Mode.FAST.gain = 1
    return lambda x: x * Mode.FAST.gain, setter(Mode.FAST, "gain")


@guarded
def enum_value(_):
    mode = enum.Enum("Mode", {"FAST": [1]})
    return lambda x: x * mode["FAST"].value[0], lambda: mode.FAST.value.insert(0, 2)


@guarded
def swapped_attribute(_):
    options = types.SimpleNamespace(other=0)
    return lambda x: x * getattr(options, "k", 1), lambda: (delattr(options, "other"), setattr(options, "k", 2))


@guarded
def empty_slot(_):
    options = type("Options", (), {"__slots__": ("k",)})()
    return lambda x: x * getattr(options, "k", 1), setter(options, "k")


@guarded
def mark_with_a_default(_):
    weight = nn.Parameter(ol.ones([]))
    return lambda x: x * (1 if weight.need_clip else 2), setter(weight, "need_clip", False)


@guarded
def missing_global(patch):
    module = module_with("def f(x):\n try: return x * K\n except NameError: return x", patch)
    return module.f, setter(module, "K")


@guarded
def name_that_is_spelt_out_beside_an_iterator(patch):
    module = module_with("ids = iter(range(9))", patch)
    return lambda x: x * getattr(module, "k", 1), setter(module, "k")


@guarded
def swapped_class(_):
    options = type("Old", (), {"k": 1})()
    return lambda x: x * options.k, setter(options, "__class__", type("New", (), {"k": 2}))


@guarded
def metaclass_attribute(_):
    meta = type("Meta", (type,), {"k": 1})
    options = meta("Options", (), {})
    return lambda x: x * options.k, setter(meta, "k")


@guarded
def method_by_computed_name(patch):
    module = module_with("K = 1\nclass Net:\n def by_0(self, x): return x * K", patch)
    net = module.Net()
    return lambda x: getattr(net, f"by_{x.ndim}")(x), setter(module, "K")


@guarded
def data_by_computed_name(patch):
    module = module_with("class preset_0: ks = [1]", patch)
    return lambda x: x * getattr(module, f"preset_{x.ndim}").ks[0], lambda: module.preset_0.ks.insert(0, 2)


@guarded
def function_by_computed_name(patch):
    module = module_with("act_0 = lambda x: x", patch)
    return lambda x: getattr(module, f"act_{x.ndim}")(x), setter(module, "act_0", ol.tanh)


@guarded
def global_by_computed_name(patch):
    module = module_with("k_0 = 1\ndef f(x): return x * globals()[f'k_{x.ndim}']", patch)
    return module.f, setter(module, "k_0")


@guarded
def single_dispatch(patch):
    module, dispatch = module_with("K = 1\ndef f(x): return x * K", patch), functools.singledispatch(lambda x: x)
    dispatch.register(ol.Tensor, module.f)
    return dispatch, setter(module, "K")


@guarded
def late_registration(_):
    dispatch = functools.singledispatch(lambda x: x * 1)
    return dispatch, lambda: dispatch.register(ol.Tensor, lambda x: x * 2)


@guarded
def attribute_getter(_):
    options, get = types.SimpleNamespace(k=1), operator.attrgetter("k")
    return lambda x: x * get(options), setter(options, "k")


@guarded
def fields_of_a_dataclass(_):
    options = dataclasses.make_dataclass("Options", ["k"])(1)
    return lambda x: x * sum(dataclasses.astuple(options)), setter(options, "k")


@guarded
def constructor(patch):
    module = module_with("K = 1\nclass Box:\n def __init__(self): self.k = K", patch)
    return lambda x: x * module.Box().k, setter(module, "K")


@guarded
def decorated_call(_):
    scaler = type("Scaler", (), {"k": 1, "__call__": ol.no_grad()(lambda self, x: x * self.k)})()
    return scaler, setter(scaler, "k")


@guarded
def method_that_only_a_library_calls(patch):
    class Net(nn.Layer):
        @ol.no_grad()
        def named_parameters(self, *_, **__):
            return [("one", ol.ones([]))] * LEVEL

    net = Net()
    return lambda x: x * len(net.parameters()), lambda: patch.setitem(globals(), "LEVEL", 2)


@guarded
def key_of_a_dict(_):
    table = {(key := type("Key", (), {"k": 1})()): None}
    return lambda x: x * sum(each.k for each in table), setter(key, "k")


@guarded
def relative_import(patch):
    module = module_with("K = 1", patch, "theirs.settings")
    package = module_with("__package__ = 'theirs'\ndef f(x):\n from .settings import K\n return x * K", patch, "theirs")
    return package.f, setter(module, "K")


@guarded
def patched_function(patch):
    return lambda x: F.relu(x), lambda: patch.setattr(F, "relu", ol.tanh)


@guarded
def patched_layer(patch):
    return nn.Sequential(nn.ReLU()), lambda: patch.setattr(nn.ReLU, "forward", lambda _, x: x * 2)


@guarded
def method_added_to_tensors(patch):
    patch.setattr(ol.Tensor, "levelled", lambda x: x * LEVEL, raising=False)
    return lambda x: x.levelled(), lambda: patch.setitem(globals(), "LEVEL", 2)


@guarded
def format_string(_):
    options, pattern = types.SimpleNamespace(depth=1), "{0.depth}"
    return lambda x: x * int(pattern.format(options)), setter(options, "depth")


@guarded
def cleared_cache(_):
    options = types.SimpleNamespace(k=1)
    (cached := functools.lru_cache(lambda: options.k))()
    options.k = 2
    return lambda x: x * cached(), lambda: (cached.cache_clear(), cached())


@guarded
def special_name(_):
    options = type("Options", (), {"__version__": 1})
    return lambda x: x * options.__version__, setter(options, "__version__")


@guarded
def patched_builtin(patch):
    return lambda x: x * round(1.2), lambda: patch.setattr("builtins.round", lambda *_: 2)


@guarded
def environment(patch):
    getenv = os.getenv
    return lambda x: x * int(getenv("THEIR_K", "1")), lambda: patch.setenv("THEIR_K", "2")


@guarded
def scheduler(_):
    schedule = ol.optimizer.lr.ExponentialDecay(1.0, 0.5)
    return lambda x: x * schedule(), schedule.step


@guarded
def settings_in_a_cache(_):
    settings = functools.lru_cache(lambda: types.SimpleNamespace(k=1))
    return lambda x: x * settings().k, setter(settings(), "k")


@guarded
def dict_in_an_unbounded_cache(_):
    (settings := functools.cache(lambda: {"k": 1}))()
    return lambda x: x * settings()["k"], lambda: settings().update(k=2)


@guarded
def object_of_a_library(_):
    pattern = string.Template("1")
    return lambda x: x * int(pattern.substitute()), setter(pattern, "template", "2")


@guarded
def object_in_a_librarys_module(patch):
    patch.setattr(ol, "theirs", type("Options", (), {"k": 1})(), raising=False)
    return lambda x: x * ol.theirs.k, setter(ol.theirs, "k")


@guarded
def attribute_of_an_array(_):
    array = np.ones(1).view(type("Marked", (np.ndarray,), {"k": 1}))
    return lambda x: x * array.k, setter(array, "k")


@guarded
def attribute_of_a_decorated_function(_):
    (decorated := ol.no_grad()(lambda: None)).k = 1
    return lambda x: x * decorated.k, setter(decorated, "k")


@guarded
def field_matched_by_position(_):
    kind = dataclasses.make_dataclass("Options", ["depth"])
    options = kind(1)

    def function(x):
        match options:
            case kind(factor):
                return x * factor

    return function, setter(options, "depth")


@guarded
def level_of_a_logger(_):
    log = logging.Logger("theirs", 1)
    return lambda x: x * log.level, lambda: log.setLevel(2)


@guarded
def level_of_a_loggers_parent(_):
    (log := logging.Logger("theirs")).parent = logging.Logger("parent", 1)
    return lambda x: x * log.getEffectiveLevel(), lambda: log.parent.setLevel(2)


@guarded
def hidden_builtin(patch):
    module = module_with("def f(x): return x * abs(1)", patch)
    return module.f, setter(module, "abs", lambda _: 2)


@guarded
def patch_over_an_inherited_forward(patch):
    return nn.Sequential(nn.ReLU6()), lambda: patch.setattr(nn.ReLU6, "forward", lambda _, x: x * 2)


@guarded
def getattr_that_is_passed_on(_):
    options = types.SimpleNamespace(k_0=1)
    return lambda x: x * functools.reduce(getattr, [f"k_{x.ndim}"], options), setter(options, "k_0")


@guarded
def layer_whose_attributes_are_replaced_whole(_):
    layer = nn.Layer()
    layer.k = 1
    return lambda x: x * layer.k, lambda: setattr(layer, "__dict__", vars(layer) | {"k": 2})


@guarded
def names_that_cannot_mean_the_rest(_):
    owner = types.SimpleNamespace(k_0=1, act="relu", batches=iter(()))

    def function(x):
        x = getattr(F, owner.act)(x) * getattr(owner, "missing", len(owner.act) - 3)
        return x * getattr(owner, f"k_{x.ndim}") * getattr(owner, "k_" + str(x.ndim))

    return function, setter(owner, "k_0")


@pytest.mark.parametrize("case", GUARDED)
def test_state_is_followed_and_the_function_stays_compiled(case, monkeypatch):
    function, change = case(monkeypatch)
    compiled, x = to_static(lambda x: function(x), full_graph=True), ol.ones([])
    assert [compiled(x).item() for _ in range(2)] == [1, 1] and len(compiled.program_cache) == 1
    change()
    assert compiled(x).item() == function(x).item() != 1


def test_an_argument_is_the_tensor_that_the_function_finds_by_itself():
    layer = nn.Linear(3, 3)
    compiled = to_static(lambda p: (p * (3 if p is layer.weight else 1) + layer.weight).sum())
    for p, slope in [(layer.weight, 4), (copy := ol.create_parameter([3, 3], "float32"), 1)] * 2:
        layer.clear_gradients(), copy.clear_gradient()
        compiled(p).backward()
        assert p.grad.unique().tolist() == [slope]
    assert len(compiled.program_cache) == 2


def test_an_argument_is_found_in_a_table_of_ids():
    special, other = ol.ones([]), ol.ones([])
    factors = {id(special): 2}
    compiled = to_static(lambda x: x * factors.get(id(x), 1))
    assert [compiled(x).item() for x in (other, special, other)] == [1, 2, 1]


def test_an_argument_keeps_its_class_and_its_marks():
    compiled = to_static(lambda x: x * isinstance(x, nn.Parameter) + sum(getattr(x, "terms", ())))
    plain, marked, parameter = leaf(1.0), leaf(1.0), nn.Parameter(ol.ones([]))
    marked.terms = [2]
    assert [compiled(x).item() for x in (plain, marked, parameter, plain)] == [0, 2, 1, 0]
    marked.terms.append(3)
    assert compiled(marked).item() == 5


def test_the_classes_of_arguments_are_followed():
    mode, batch = enum.Enum("Mode", "FAST").FAST, collections.namedtuple("Batch", "x")
    compiled, mode.k, batch.k = to_static(lambda given, how: given.x * given.k * how.k), 1, 1
    for mode.k, batch.k in [(1, 1), (2, 1), (2, 3)]:
        assert compiled(batch(ol.ones([])), mode).item() == mode.k * batch.k


class Mirror(dict):
    def __init__(self, x):
        super().__init__(x=x)
        self.__dict__ = self


class Twice(collections.OrderedDict):
    def __init__(self, x):
        super().__init__(x=x)
        self.x = x


class Beside(list):
    def __init__(self, x):
        self.x = x


class Pair(tuple):
    x = property(operator.itemgetter(0))

    def __new__(cls, x):
        return super().__new__(cls, (x, 1))


class Encoding(collections.UserDict):
    x = property(operator.itemgetter("x"))

    def __init__(self, x):
        super().__init__(x=x)


Slotted = dataclasses.make_dataclass("Slotted", ["x"], slots=True, frozen=True)


@pytest.mark.parametrize("kind", [Mirror, Twice, Beside, Pair, Encoding, Slotted])
def test_tensors_in_the_attributes_of_arguments_and_results_are_those_of_each_call(kind):
    compiled = to_static(lambda batch: kind(batch.x * batch.x))
    for k in (1.0, 2.0, 3.0):
        result = compiled(kind(x := leaf(k)))
        assert type(result) is kind and result.x.item() == k * k and ol.grad(result.x, x)[0].item() == 2 * k
    assert len(compiled.program_cache) == 1


def test_arguments_differ_by_all_that_code_can_tell():
    shown, x = to_static(lambda x, given: (x, repr(given), getattr(given, "x", None))), ol.ones([])
    for given in [range(0, 1, 5), range(0, 2, 5), {(1,): 0}, {(True,): 0}, Beside(1), Beside(2), np.array(["a"])]:
        assert shown(x, given)[1:] == (repr(given), getattr(given, "x", None))
    applied, layer = to_static(lambda x, method: method(x)), nn.ReLU()
    assert [applied(x, layer.forward).item() for _ in range(2)] == [1, 1] and len(applied.program_cache) == 1
    (loop := []).append(loop)
    with pytest.warns(UserWarning, match="contains itself"):
        assert shown(x, loop)[1] == "[[...]]"


def test_a_shape_that_is_stored_on_each_call_does_not_stop_compiling():
    last = types.SimpleNamespace()

    @to_static
    def function(x):
        last.shape, last.pair = x.shape, (x.ndim, x.size)
        return x

    for shape in [[2]] * 3 + [[3]] * 3:
        function(ol.ones(shape))
        assert (last.shape, last.pair) == (shape, (1, *shape))
    assert len(function.program_cache) == 2


def test_a_file_for_writing_stops_compiling_only_when_it_is_written(tmp_path):
    with open(tmp_path / "log", "w") as file:
        options, x = {"file": file, "how": None, "batches": None}, ol.ones([])
        for how in (lambda: file.write("a"), lambda: csv.writer(file).writerow("b")):
            compiled = to_static(lambda x: (options["how"] and options["how"](), x)[1])
            options["how"] = None
            compiled(x)
            options["how"] = how
            with pytest.warns(UserWarning, match="uses a file"):
                compiled(x), compiled(x)
        options["batches"] = iter(())
        with pytest.warns(UserWarning, match="iterator in 'batches'"):
            to_static(lambda x: x * len(options))(x)
    assert (tmp_path / "log").read_text() == "aab\nb\n"


def test_each_thread_has_its_own_locals():
    local, results = threading.local(), []
    compiled, local.k = to_static(lambda x: x * getattr(local, "k", 1)), 2
    (thread := threading.Thread(target=lambda: results.append(compiled(x).item()))), compiled(x := ol.ones([]))
    thread.start(), thread.join()
    assert results == [1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * eval("LEVEL"),
        lambda x: x * sys.modules[__name__].LEVEL,
        lambda x: x * setter.__globals__["LEVEL"],
        lambda x: x * importlib.import_module(__name__).LEVEL,
        lambda x: x * LEVEL * (psutil._psplatform.cext.getpagesize() > 0),
        lambda x: logging._their_helper[0](x),
    ],
)
def test_what_cannot_be_followed_runs_eagerly_or_is_refused(function, monkeypatch, tmp_path):
    monkeypatch.setattr(logging, "_their_helper", [lambda x: x * LEVEL], raising=False)
    ol.jit.save(to_static(function), str(tmp_path / "model"), [InputSpec([])])  # A file holds the state as it is.
    with pytest.raises(RuntimeError, match=r"test_stale_traces.py:\d+.*full_graph=False"):
        to_static(function, full_graph=True)(ol.ones([]))
    compiled = to_static(function)
    with pytest.warns(UserWarning, match="eagerly"):
        assert compiled(ol.ones([])).item() == 1
    monkeypatch.setitem(globals(), "LEVEL", 2)
    assert compiled(ol.ones([])).item() == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (datetime.datetime.now().year > 0),
        lambda x: x * (os.getpid() > 0),
        lambda x: x * os.path.exists(__file__),
        lambda x: x * (np.random.default_rng().random() < 1),
        lambda x: x * (random.Random().random() < 1),
        lambda x: (np.random.seed(0), x)[1],
        lambda x: x * (NOW() > 0),
        lambda x: x * x.is_leaf,
        lambda x: (setattr(x, "mark", 1), x)[1],
    ],
)
def test_what_asks_the_system_or_a_real_tensor_runs_eagerly(function):
    compiled = to_static(function)
    with pytest.warns(UserWarning, match="eagerly"):
        assert [compiled(ol.ones([])).item() for _ in range(3)] == [1] * 3


def test_a_branch_that_is_not_taken_does_not_stop_compiling():
    compiled = to_static(lambda x: x * (time.time() if x.ndim else np.random.default_rng(0).integers(1, 2).item()))
    assert compiled(ol.ones([])).item() == 1 and len(compiled.program_cache) == 1


def test_messages_are_written_once_for_each_call(capsys, caplog):
    log, x = logging.getLogger("theirs"), ol.ones([])
    logs, complains = to_static(lambda x: (log.info("a"), x)[1]), to_static(lambda x: (sys.stderr.write("b"), x)[1])
    logs(x), logs(x)
    assert len(logs.program_cache) == 1
    with caplog.at_level(logging.INFO, "theirs"), pytest.warns(UserWarning, match="writes to a log|prints"):
        logs(x), logs(x), complains(x), complains(x)
    assert caplog.messages == ["a", "a"] and capsys.readouterr().err == "bb"


def test_new_attributes_hold_real_tensors(monkeypatch):
    module, features = module_with("", monkeypatch), types.SimpleNamespace()

    def function(x):
        module.last = x * 2
        setattr(features, f"of_{x.ndim}", x * 3)
        return x

    compiled = to_static(function)
    with pytest.warns(UserWarning, match="assigns to"):
        for k in range(3):
            compiled(ol.full([], k))
            assert [module.last.item(), features.of_0.item()] == [2 * k, 3 * k]


class Branching(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.inner, self.calls, self.seen = nn.BatchNorm1D(3), nn.Linear(3, 3), 0, []
        self.register_buffer("total", ol.zeros([]))

    def forward(self, x):
        self.calls += 1
        self.seen.append(np.random.rand())
        self.total.add_(ol.rand([]))
        y = self.inner(F.dropout(self.norm(x)))
        return y * self.calls if y.sum() > 0 else -y


def test_a_branch_on_a_value_has_each_effect_once_and_leaves_sublayers_compiled():
    def course(compiles):
        ol.seed(0), np.random.seed(0)
        net = Branching()
        to_static(net), to_static(net.inner) if compiles else None
        forward = net.forward if compiles else net.forward.dygraph_function
        results = [forward(ol.to_tensor(normal(4, 3, seed=k))) for k in range(4)]
        sum(results).sum().backward()
        return net, [*results, *net.state_dict().values(), net.inner.weight.grad, ol.rand([])]

    with pytest.warns(UserWarning, match="reads a tensor"):
        (net, found), (plain, expected) = course(True), course(False)
    for got, wanted in zip(found, expected, strict=True):
        assert_close(got, wanted, 1e-5)
    assert (net.calls, net.seen) == (plain.calls, plain.seen) and len(net.inner.forward.program_cache) == 1


def test_a_trace_leaves_profilers_signal_handlers_and_warnings_alone():
    caught = []
    outer = signal.signal(signal.SIGUSR1, lambda *_: caught.append(1))

    def function(x):
        collections.deque(map(signal.raise_signal, [signal.SIGUSR1]))
        warnings.warn("theirs", stacklevel=1)
        return x * 2

    try:
        with cProfile.Profile(), pytest.warns(UserWarning, match="theirs"):
            profiler, compiled = sys.getprofile(), to_static(function)
            assert compiled(ol.ones([])).item() == 2 and sys.getprofile() is profiler
    finally:
        signal.signal(signal.SIGUSR1, outer)
    assert caught == [1] and len(compiled.program_cache) == 1
