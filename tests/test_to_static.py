"""A compiled function gives what the plain one does, whatever it reads or changes."""

import copy
import dataclasses
import functools
import gc
import pickle
import random
import threading
import time
import types
import weakref

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.jit import to_static
from oarlock.static import InputSpec

from .support import assert_close, default_dtype, leaf, mlp, normal

pytestmark = pytest.mark.filterwarnings("error")

FACTOR = 1


def by_global(x):
    return x * FACTOR


class Scaled(nn.Layer):
    bias = 0

    def __init__(self):
        super().__init__()
        self.inner, self.scale, self.steps = nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(0.1)), 1, 0
        self.options = types.SimpleNamespace(terms=[1.0], table={"a": 1}, array=np.ones(3, "float32"))
        self.register_buffer("shift", ol.zeros([3]))

    def forward(self, x):
        y = by_global(self.inner(x)) * self.scale + self.bias + self.shift
        y = y + self.extra if hasattr(self, "extra") else y
        return y * sum(self.options.terms) * self.options.table["a"] * ol.to_tensor(self.options.array)


def outcome(function, layer=None):
    ol.seed(2)
    x = leaf(normal(4, 3))
    y = function(x)
    parameters = [] if layer is None else layer.parameters()
    (y * y).sum().backward()
    results = [y, x.grad, *(p.grad.clone() for p in parameters if p.grad is not None)]
    for parameter in parameters:
        parameter.clear_gradient(False)
    return results


def assert_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, 1e-4)


CHANGES = {
    "attribute": lambda net, _: setattr(net, "scale", 2),
    "new attribute": lambda net, _: setattr(net, "extra", 2),
    "class attribute": lambda _, patch: patch.setattr(Scaled, "bias", 2),
    "shadowed": lambda net, _: setattr(net, "bias", 2),
    "global": lambda _, patch: patch.setitem(globals(), "FACTOR", 3),
    "function": lambda _, patch: patch.setitem(globals(), "by_global", ol.tanh),
    "list": lambda net, _: net.options.terms.append(1.0),
    "dict": lambda net, _: net.options.table.update(a=2),
    "array": lambda net, _: net.options.array.fill(2),
    "sublayer": lambda net, _: net.inner.append(nn.Tanh()),
    "sublayer's attribute": lambda net, _: setattr(net.inner[1], "_negative_slope", 0.5),
    "parameter": lambda net, _: setattr(net.inner[0], "weight", ol.create_parameter([3, 3], "float32")),
    "frozen": lambda net, _: setattr(net.inner[0].weight, "stop_gradient", True),
    "buffer": lambda net, _: setattr(net, "shift", ol.ones([3])),
    "buffer's values": lambda net, _: net.shift.fill_(2),
    "hook": lambda net, _: net.inner.register_forward_post_hook(lambda _, x, y: y * 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_python_state_is_guarded(change, monkeypatch):
    net = to_static(Scaled())
    outcome(net, net)
    CHANGES[change](net, monkeypatch)
    assert_same(outcome(net, net), outcome(net.forward.dygraph_function, net))


@pytest.mark.parametrize("change", range(8))
def test_state_that_comes_late_or_by_a_computed_name_is_guarded(change):
    def helper(k=1):
        return k

    settings, base, table, weight = types.ModuleType("settings"), type("Base", (), {"k": 1}), {0: 1}, ol.ones([])
    options, view, settings.k_0, weight.mark = type("Options", (base,), {})(), table.values(), 1, 1

    def function(x):
        late = getattr(settings, "late", 1) * getattr(weight, "late", 1)
        return x * late * options.k * getattr(settings, f"k_{x.ndim}") * weight.mark * sum(view) * helper()

    compiled = to_static(function)
    assert compiled(ol.ones([])).item() == 1
    [
        lambda: setattr(type(options), "k", 2),
        lambda: setattr(settings, "late", 2),
        lambda: setattr(settings, "k_0", 2),
        lambda: setattr(weight, "mark", 2),
        lambda: setattr(weight, "late", 2),
        lambda: table.update({0: 2}),
        lambda: setattr(helper, "__defaults__", (2,)),
        lambda: setattr(helper, "__code__", (lambda k: 2 * k).__code__),
    ][change]()
    assert compiled(ol.ones([])).item() == 2


def test_only_what_is_read_causes_a_trace_and_the_cache_is_bounded():
    net, x = to_static(Scaled()), ol.ones([1, 3])
    for step in range(12):
        net.scale, net.steps = float(step % 2), step
        net(x)
    assert len(net.forward.program_cache) == 2
    compiled = to_static(by_global)
    for length in range(70):
        compiled(ol.ones([length])), compiled(ol.ones([length]))
    assert len(compiled.program_cache) == 64


def test_closures_arguments_and_modes_are_part_of_the_signature():
    @dataclasses.dataclass
    class Batch:
        x: object
        factors: list

    offset, x = 0, ol.ones([1], "int64")
    compiled = to_static(lambda batch: batch.x * batch.factors[0] + offset + ol.zeros([]).astype("int64"))
    assert [compiled(Batch(x, [factor])).dtype for factor in (1, 1.0)] == [ol.int64, ol.float32]
    offset = 5
    assert compiled(Batch(x, [1])).item() == 6
    with default_dtype("float64"):
        assert compiled(Batch(x, [1.0])).dtype == ol.float64
    same = to_static(lambda a, b: a + (a is b))
    assert [same(x, x).item(), same(x, x + 0).item(), same(np.ones(1), x).item()] == [2, 1, 1]


def test_values_that_never_settle_stop_the_compiling():
    compiled, net = to_static(lambda x, k: x * k), to_static(Scaled())
    with pytest.warns(UserWarning, match="new shapes or Python arguments"):
        assert [compiled(ol.ones([]), k).item() for k in range(20)] == list(range(20))
    with pytest.warns(UserWarning, match="such as 'scale', change from call to call"):
        for net.scale in range(10):
            assert_close(net(ol.ones([3])), net.forward.dygraph_function(ol.ones([3])))


@pytest.mark.parametrize("how", [lambda x, k: x * k, lambda x, k: x * (k if k == 9 else x.item() * k)])
def test_a_function_is_compiled_once_its_warm_up_is_over(how):
    options, x = types.SimpleNamespace(), ol.ones([])
    compiled = to_static(lambda x: how(x, options.k) + 100 * ol.in_dynamic_mode())
    with pytest.warns(UserWarning, match="eagerly"):
        results = [compiled(x).item() for options.k in [*range(9), *[9] * 60]]
    assert results[9] == 109 and results[-2:] == [9, 9]


class Doubling(ol.autograd.PyLayer):
    forward = staticmethod(lambda _, x: x * 1)
    backward = staticmethod(lambda _, dy: dy * 2)


class Effects(nn.Layer):
    def __init__(self):
        super().__init__()
        self.count, self.log, self.draws, self.state = 0, [], np.random.default_rng(0), ol.zeros([])
        self.numbers, self.event = iter(range(9)), threading.Event()

    def counting(self, x):
        self.count += 1
        return x * self.count

    def logging(self, x):
        self.log.append(x * 2)
        return x * len(self.log)

    def remembering(self, x):
        self.state = self.state + x.detach().mean()
        return x + self.state

    def printing(self, x):
        print("once a call")
        return x

    def hooking(self, x):
        (y := x * 1).register_hook(lambda dy: dy * 2)
        return y

    def catching(self, x):
        try:
            return x * float(x.sum())
        except RuntimeError:
            return x

    def seeding(self, x):
        ol.seed(5)
        return x * ol.rand([])

    def writing_behind_a_view(self, x):
        y = x * 1
        row = y[0]
        y[0] = 5
        return row

    def drawing(self, x):
        return x * random.random() * np.random.rand() * self.draws.random()

    def iterating(self, x):
        return x * next(self.numbers)

    def signalling(self, x):
        factor = 1 + self.event.is_set()
        self.event.set()
        return x * factor

    def naming(self, x):
        return x * ("generated" in x.name)

    def timing(self, x):
        return x * (time.time() > 0)

    def masking(self, x):
        return x[x > 0]

    def applying(self, x):
        return Doubling.apply(x)

    def differentiating(self, x):
        return ol.grad(x**3, x, create_graph=True)[0]


@pytest.mark.parametrize("name", [name for name in vars(Effects) if name[0] != "_"])
def test_what_a_graph_cannot_do_runs_eagerly_with_one_warning(name, capsys):
    def course(function):
        random.seed(0), np.random.seed(0)
        return [each for _ in range(4) for each in outcome(function)], capsys.readouterr().out

    with pytest.warns(UserWarning, match=f"runs Effects.{name} eagerly") as caught:
        results, printed = course(to_static(getattr(Effects(), name), full_graph=True))
    expected, expected_print = course(getattr(Effects(), name))
    assert len(caught) == 1 and printed == expected_print
    assert_same(results, expected)


def test_a_cache_that_the_first_call_fills_does_not_stop_compiling():
    table = functools.cache(lambda count: ol.arange(count) * 2.0)
    compiled = to_static(lambda x: x + table(3))
    assert [compiled(ol.ones([3])).tolist() for _ in range(3)] == [[1, 3, 5]] * 3 and len(compiled.program_cache) == 1


def test_errors_are_the_eager_ones_and_full_graph_refuses_arrays():
    with pytest.raises(ValueError, match="matmul"):
        to_static(lambda x: x @ x)(ol.ones([2, 3]))
    with pytest.raises(RuntimeError, match=r"as an array.*full_graph=False"):
        to_static(lambda x: x.numpy(), full_graph=True)(ol.ones([2]))
    with pytest.warns(UserWarning, match="changes an argument in place"):
        to_static(lambda x: x.add_(x))(x := ol.ones([]))
    assert x.item() == 2 and ol.in_dynamic_mode()


def changing(x):
    y = ol.zeros([4, 3])
    y[1:3] = x[:2]
    y.T[0].add_(x[:, 1])
    y.reshape([-1])[5] = 7
    y[x > 1] = x[0, 0]
    y[x[:, 0] < -1] = 0.5
    with ol.no_grad():
        scale = x.abs().max()
    return F.relu_(y * x.detach() + x).scale_(2.0).unsqueeze_(0) / scale


@pytest.mark.parametrize("function", [changing, lambda x: F.dropout(x) * ol.rand([3]), to_static(ol.tanh)])
def test_writes_draws_and_nested_calls_are_compiled(function, either_kernels):
    assert_same(outcome(to_static(lambda x: function(x) * 2)), outcome(lambda x: function(x) * 2))


def test_results_share_memory_as_they_do_eagerly():
    def views(x):
        y = x * 2
        return x, x[0], y, y[1], y

    same, row, y, part, again = to_static(views)(x := ol.ones([2, 2]))
    row.fill_(5), part.fill_(7)
    assert same is x and again is y and x.tolist() == [[5, 5], [1, 1]] and y.tolist() == [[2, 2], [7, 7]]


def test_higher_derivatives_and_retained_graphs_use_the_same_mask():
    def slopes(function):
        ol.seed(1)
        y = function(x := leaf(normal(5)))
        (slope,) = ol.grad(y, x, create_graph=True)
        y.backward(retain_graph=True), y.backward(retain_graph=True), slope.sum().backward()
        return y, slope, x.grad, ol.rand([])

    def function(x):
        return F.dropout(x**3).sum()

    assert_same(slopes(to_static(function)), slopes(function))


def test_a_freed_graph_and_an_overwritten_input_raise_and_an_overwritten_result_is_computed_again():
    compiled, x = to_static(lambda x, w: (x * w).exp()), leaf([1.0])
    y = compiled(x, w := ol.ones([1]))
    y.add_(w).backward()
    assert_close(x.grad, [np.e])
    with pytest.raises(RuntimeError, match="already run"):
        y.backward()
    y = compiled(x, w)
    w.zero_()
    with pytest.raises(RuntimeError, match=r"input w.*changed in place"):
        y.backward()


def test_a_parameter_behind_an_unused_result_gets_no_gradient():
    used, unused = nn.Linear(3, 1), nn.Linear(3, 1)
    to_static(lambda x: (used(x), unused(x)))(ol.ones([3]))[0].backward()
    assert used.bias.grad.item() == 1 and unused.bias.grad is None


def test_batch_norm_that_is_called_twice_moves_twice():
    def twice(norm):
        return lambda x: norm(norm(x) * 3 + 1)

    first, second = nn.BatchNorm1D(3), nn.BatchNorm1D(3)
    compiled = to_static(twice(first))
    for _ in range(2):
        assert_same(outcome(compiled, first), outcome(twice(second), second))
    assert_same(first.parameters(), second.parameters())


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_auto_cast_has_a_program_of_its_own(level):
    net, x = to_static(ol.amp.decorate(mlp(3, 4, 2), level=level)), ol.to_tensor(normal(4, 3))
    for enable in (True, False, True):
        with ol.amp.auto_cast(enable, level=level):
            given = x if enable else x.astype(net[0].weight.dtype)
            y, expected = net(given), net.forward.dygraph_function(given)
        assert y.dtype == expected.dtype
        slopes = [ol.grad(each.sum(), net[0].weight)[0] for each in (y, expected)]
        assert_close(y, expected, 1e-2), assert_close(*slopes, 1e-2)
    assert len(net.forward.program_cache) == 2


def test_input_specs_check_calls_and_count_as_one_signature():
    compiled = to_static(lambda x, y: x * y, [InputSpec([None, 2], name="rows"), InputSpec([], stop_gradient=True)])
    for rows in (1, 3):
        compiled(x := leaf(normal(rows, 2)), y=(y := leaf(2))).backward()
        assert y.grad is None and x.grad.shape == [rows, 2]
    assert len(compiled.program_cache) == 1
    with pytest.raises(ValueError, match=r"rows is float32\[3\], but its InputSpec asks for float32\[-1, 2\]"):
        compiled(ol.ones([3]), y)


class Decorated(Scaled):
    @to_static
    def forward(self, x):
        return super().forward(x)


@pytest.mark.parametrize("make", [Decorated, lambda: to_static(Scaled())])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_of_a_compiled_layer_uses_its_own_state(make, duplicate):
    net, x = make(), ol.ones([3])
    before, twin = net(x), duplicate(net)
    twin.scale = 2
    assert_same([net(x), twin(x)], [before, before * 2])
    assert len(twin.forward.program_cache) == 1


@pytest.mark.parametrize("is_lowered", [False, True])
def test_both_programs_hold_primitives_when_asked(is_lowered):
    def function(x):
        return F.gelu(ol.mean(x))

    compiled = to_static(function, full_graph=True)
    ol.framework.core._set_prim_all_enabled(is_lowered)
    try:
        results = outcome(compiled)
        compiled.eval()
        results += outcome(compiled)
    finally:
        ol.static.set_prim_enabled(False)
    for got, wanted in zip(results, outcome(function) * 2, strict=True):
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-6)
    partial = compiled.program_cache.last()[-1][-1]
    for runnable, gradients in ((partial.infer_program, set()), (partial.train_program, {"gelu_grad", "mean_grad"})):
        names = {op.name().removeprefix("pd_op.") for op in runnable.program.global_block().ops}
        assert {"data", "builtin.shadow_output"} < names and ("erf" in names) == is_lowered
        assert names & {"gelu", "mean", "gelu_grad", "mean_grad"} == (
            set() if is_lowered else {"gelu", "mean"} | gradients
        )


def test_compiling_can_be_switched_off():
    compiled = to_static(lambda x: x * x.item())
    ol.jit.enable_to_static(False)
    try:
        assert compiled(ol.full([], 3)).item() == 9
    finally:
        ol.jit.enable_to_static(True)


def test_clearing_the_cache_frees_what_its_last_trace_captured():
    layers = [nn.Linear(2, 2)]
    function, weight = to_static(lambda x: layers[0](x)), weakref.ref(layers[0].weight)
    function(ol.ones([1, 2]))
    layers.clear()
    function.program_cache.clear()
    gc.collect()
    assert weight() is None
