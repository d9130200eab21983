"""Layer method by method, its containers, parameters and initializers."""

import collections
import copy
import inspect
import math

import numpy as np
import pytest

import oarlock

from .support import dtype_name, fill, normal

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def tree(fw):
    """A shared layer, a tied parameter, and each kind of buffer."""
    net, shared = fw.nn.Layer(), fw.nn.Linear(2, 2)
    net.gain = net.create_parameter([2])
    net.register_buffer("count", fw.zeros([1]))
    net.register_buffer("scratch", fw.zeros([2]), persistent=False)
    net.mask = fw.ones([2])
    net.body = fw.nn.Sequential(shared, fw.nn.ReLU(), shared)
    net.head = net.add_sublayer("head.0", fw.nn.Linear(2, 2, bias_attr=False))
    net.head.weight = shared.weight
    net.add_parameter("absent", None)
    return fill(net)


def names(pairs):
    return [name for name, _ in pairs]


def raised(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return type(error).__name__
    return None


@case
def listing(fw):
    net = tree(fw)
    options = [{}, {"prefix": "p"}, {"include_sublayers": False}, {"recurse": False}, {"remove_duplicate": False}]
    tensors = [names(method(**each)) for method in (net.named_parameters, net.named_buffers) for each in options]
    layers = [net.named_sublayers(), net.named_sublayers("p", True, None, False), net.named_children()]
    modules = [net.named_modules(), net.named_modules({net.head}, "p"), net.named_modules(remove_duplicate=False)]
    counts = [net.parameters(), net.parameters(recurse=False), net.buffers(), net.sublayers(True), list(net.modules())]
    return tensors, list(map(names, layers + modules)), list(map(len, counts)), list(net._modules), "gain" in dir(net)


@case
def paths(fw):
    net = tree(fw)
    found = net.get_sublayer("body.0") is net.body[0], net.get_submodule("") is net, net.get_buffer("count")
    net.set_sublayer("body.1", fw.nn.Tanh(), strict=True)
    net.set_submodule("tail", module=fw.nn.Identity())
    getters = (net.get_sublayer, net.get_parameter, net.get_buffer)
    errors = [raised(get, path) for get in getters for path in ("nothing", "body.7.weight", "training")]
    errors += [raised(net.set_sublayer, "new", net.head, True), raised(net.set_sublayer, "gain", net.head)]
    return found, net.get_parameter("body.2.bias"), repr(net), errors


@case
def registering(fw):
    net = tree(fw)
    errors = [raised(net.register_buffer, name, fw.ones([1])) for name in ("gain", "a.b", "", "training", 3, "mask")]
    errors += [raised(net.add_parameter, "count", net.gain), raised(net.add_parameter, "new", fw.ones([1]))]
    errors += [raised(setattr, net, name, 3) for name in ("gain", "body", "count")]
    net.register_parameter("twin", net.gain)
    net.add_module("extra", fw.nn.Linear(1, 1))
    net.count, net.scratch, net.head = fw.ones([3]), net.create_parameter([1]), None
    del net.gain
    return errors, net, names(net.named_buffers()), hasattr(net, "gain"), net.head


@case
def state_dict_arguments(fw):
    net = tree(fw)
    states = [
        net.state_dict(),
        net.state_dict({"first": fw.ones([1])}, False, "p."),
        net.state_dict(keep_vars=False),
        net.state_dict(prefix="p."),
        net.state_dict(None, "p.", True),
        net.to_static_state_dict(),
    ]
    return [[(key, tensor.stop_gradient) for key, tensor in state.items()] for state in states]


@case
def state_dict_hooks(fw):
    net = tree(fw)
    handle = net.register_state_dict_hook(lambda state: {key.upper(): value * 2 for key, value in state.items()})
    net.body.register_state_dict_hook(lambda state: state.__delitem__("count"))
    keys = list(net.state_dict()), list(net.state_dict(use_hook=False))
    result = net.set_state_dict({key: value + 1 for key, value in net.state_dict(use_hook=False).items()})
    handle.remove()
    return keys, result, {key: value.numpy() for key, value in net.state_dict().items()}


@case
def loading(fw):
    layer = fill(fw.nn.Linear(2, 3))
    reports = [
        layer.set_dict({"weight": normal(2, 3), "bias": normal(4), "other": normal(1)}),
        layer.load_dict({layer.bias.name: fw.to_tensor(normal(3))}, use_structured_name=False)[1],
        layer.load_state_dict({"weight": normal(2, 3, seed=1)}, strict=False).missing_keys,
        raised(layer.load_state_dict, {}),
        tuple(layer.load_state_dict(layer.state_dict())),
    ]
    return reports, layer.weight, layer.bias


@case
def forward_hooks(fw):
    class Scale(fw.nn.Layer):
        def forward(self, x, by=1):
            return x * by

    layer, x = Scale(), fw.to_tensor([1.0, 2.0])
    handles = [
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1),
        layer.register_forward_pre_hook(lambda _, inputs: (inputs[0] * 3,), prepend=True),
        layer.register_forward_pre_hook(lambda _, inputs, kwargs: (inputs, {"by": kwargs["by"] + 1}), with_kwargs=True),
        layer.register_forward_hook(lambda _, inputs, out: out * out),
        layer.register_forward_post_hook(lambda _, i, kwargs, out: out - kwargs["by"], prepend=True, with_kwargs=True),
    ]
    results = []
    for handle in handles:
        results.append(layer(x, by=2))
        handle.remove()
    return results, layer(x), len(layer._forward_pre_hooks)


@case
def hooks_after_an_error(fw):
    layer, seen = fw.nn.Layer(), []
    layer.register_forward_post_hook(lambda *_: seen.append("plain"))
    layer.register_forward_post_hook(lambda _, inputs, out: seen.append((inputs, out)), always_call=True)
    return raised(layer, 3), seen


@case
def modes_and_gradients(fw):
    net = tree(fw)
    modes = [each.training for each in net.train(False).sublayers(True)]
    modes += [net.train().body.training, net.eval().head.training, raised(net.train, "eval")]
    net.body(fw.ones([1, 2])).sum().backward()
    net.clear_gradients()
    cleared = net.head.weight.grad.numpy()
    net.zero_grad()
    frozen = [each.trainable for each in net.requires_grad_(False).parameters()]
    order = []
    net.apply(lambda layer: order.append(type(layer).__name__))
    return modes, cleared, net.head.weight.grad, frozen, order


@case
def casting(fw):
    net = tree(fw)
    weight = net.head.weight
    net.body(fw.ones([1, 2])).sum().backward()

    def dtypes():
        return [dtype_name(each) for each in (*net.parameters(), *net.buffers(), weight.grad)]

    steps = [
        lambda: net.to(dtype="float64"),
        lambda: net.float([fw.nn.Linear]),
        lambda: net.half(),
        lambda: net.float(),
        lambda: net.double().cpu(),
        lambda: net.type("float32").to("cpu", blocking=False),
    ]
    found = [(step() is net, dtypes()) for step in steps]
    return found, net.head.weight is weight


@case
def training_after_a_cast(fw):
    layer = fill(fw.nn.Linear(2, 3))
    layer(fw.ones([1, 2])).sum().backward()
    return layer.to(dtype="float64")(fw.ones([1, 2], "float64")), layer


@case
def deep_copies(fw):
    net = tree(fw)
    twin = copy.deepcopy(net)
    net.gain.set_value(normal(2, seed=5))
    renamed = twin.gain.name.startswith(f"{net.gain.name}_deepcopy_")
    return twin, twin.gain, twin.head.weight is twin.body[0].weight, renamed, twin.full_name() == net.full_name()


@case
def printing(fw):
    class Noted(fw.nn.Layer):
        def extra_repr(self):
            return "first\nsecond"

    noted = Noted()
    noted.inner = fw.nn.LayerList([Noted(), fw.nn.Linear(1, 2, name="fc"), fw.nn.Flatten(), fw.nn.Dropout(0.1)])
    noted.more = fw.nn.LayerDict({"a": fw.nn.Dropout2D(), "b": fw.nn.Unflatten(0, [1]), "c": fw.nn.ELU(name="e")})
    return repr(noted), repr(fw.nn.CosineSimilarity())


def marks(parameter):
    return [getattr(parameter, name) for name in ("trainable", "optimize_attr", "need_clip", "do_model_average")]


@case
def parameters_and_their_names(fw):
    with fw.utils.unique_name.guard():
        layer = fw.nn.Layer("scope")
        made = [
            layer.create_parameter([1]),
            layer.create_parameter([], is_bias=True, dtype="float64"),
            layer.create_parameter([0, 2], "given", device="cpu"),
            layer.create_parameter([1], fw.ParamAttr(None, None, 0.5, None, False, False, False)),
            layer.create_parameter([1], fw.regularizer.L1Decay(0.1)),
            fw.create_parameter([1], "float32"),
            fw.create_parameter([1], "float32", "alone"),
            fw.create_parameter([1], "float32", "stem", fw.ParamAttr(), True),
            *fw.nn.Embedding(2, 2).parameters(),
            *fw.nn.PReLU().parameters(),
            *fw.nn.Bilinear(1, 1, 1).parameters(),
        ]
        described = [(p.name, dtype_name(p), list(p.shape), marks(p), type(p.regularizer).__name__) for p in made]
        return described, layer.create_parameter([1], False), layer.create_tensor("t").name, raised(fw.ParamAttr, "")


@case
def parameter_from_a_tensor(fw):
    layer = fw.nn.Module()
    layer.a, layer.b = fw.nn.Parameter(fw.to_tensor(normal(2))), fw.nn.Parameter(fw.ones([2]), requires_grad=False)
    return layer.a * layer.b, layer, marks(layer.b), list(fw.nn.Parameter().shape)


def numbered(fw, count):
    return [fw.nn.Softmax(axis) for axis in range(count)]


@case
def layer_list(fw):
    a, b, c, d = numbered(fw, 4)
    layers = fw.nn.ModuleList(modules=iter([a, b]))
    layers.append(module=c).extend([d])
    layers.insert(-1, a)
    layers[0] = d
    layers += [b]
    popped = layers.pop(1)
    del layers[::3]
    errors = [raised(layers.__getitem__, index) for index in (9, -9)]
    return repr(layers), repr(layers[1:] + [a]), popped is b, layers[-1] is b, len(layers), errors


@case
def sequential(fw):
    a, b, c = numbered(fw, 3)
    plain, named = fw.nn.Sequential(a, b), fw.nn.Sequential(("x", a), ["y", b])
    plain.insert(1, c).append(a).extend(fw.nn.Sequential(b))
    plain[0], plain[5], named["y"] = c, a, c
    del plain[1], named["x"]
    ordered = fw.nn.Sequential(collections.OrderedDict(p=a, q=b))
    errors = raised(plain.insert, 99, a), raised(plain.__getitem__, 99)
    return list(map(repr, (plain, plain[1:3], named, ordered, ordered[-1], ordered.p))), errors


@case
def dicts(fw):
    a, b, c = numbered(fw, 3)
    layers = fw.nn.LayerDict([("a", a), ("training", b)])
    layers.update(modules=fw.nn.LayerDict({"c": c, "a": b}))
    layers["d.e"] = a
    popped = layers.pop("c")
    parameters = fw.nn.ParameterDict({"u": fw.create_parameter([1], "float32")})
    parameters["v"] = parameters["u"]
    parameters.update([("w", fw.create_parameter([2], "float32"))])
    return repr(layers), list(layers.keys()), "a" in layers, layers.training, popped is c, parameters, list(parameters)


@case
def parameter_list(fw):
    first, second = (fw.nn.Parameter(fw.to_tensor(normal(2, seed=seed))) for seed in range(2))
    parameters = fw.nn.ParameterList([first]).append(second)
    with fw.no_grad():
        parameters[0] = fw.ones([2])
    return parameters, parameters[0] is first, [each.numpy() for each in parameters], len(parameters)


@case
def fixed_initializers(fw):
    init = fw.nn.initializer

    class Twos(init.Initializer):
        def __call__(self, param, block):
            init.Constant(2.0)(param, block)

    fills = [init.Constant(1.5), init.Assign(normal(2, 3)), init.Assign([[1, 2, 3]] * 2), init.Assign(fw.ones([2, 3]))]
    made = [fw.create_parameter([2, 3], "float32", default_initializer=each) for each in (*fills, Twos())]
    init.set_global_initializer(init.Constant(3.0), init.Constant(4.0))
    try:
        made += [*fw.nn.Linear(1, 1).parameters(), *fw.nn.Linear(1, 1, init.Constant(5.0)).parameters()]
    finally:
        init.set_global_initializer(None)
    kinds = ("tanh", "relu", "leaky_relu", "selu", "sigmoid", "conv2d", "conv_transpose1d", "conv3d_transpose")
    return made, [float(init.calculate_gain(kind, slope)) for kind in kinds for slope in (None, 0.5)]


@case
def summary(fw):
    net = fw.nn.Sequential(fw.nn.Embedding(5, 3), fw.nn.Linear(3, 4), fw.nn.Sequential(fw.nn.PReLU()))
    net[1].bias.stop_gradient = True
    by_size = fw.summary(net, (None, 2), "int64")
    return by_size, fw.summary(net, input=fw.zeros([2], "int64")), fw.summary(fw.nn.Bilinear(2, 3, 4), [(1, 2), (1, 3)])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_layer(compare, name):
    compare(CASES[name])


@pytest.mark.parametrize(
    "kind, options, shape",
    [
        ("Normal", (1.0, 2.0), (200, 200)),
        ("Uniform", (-0.5, 2.0), (200, 200)),
        ("TruncatedNormal", (), (200, 200)),
        ("TruncatedNormal", (0.0, 0.02), (200, 200)),
        ("TruncatedNormal", (1.0, 3.0), (200, 200)),
        ("TruncatedNormal", (0.0, 1.0, 1.0, 9.0), (200, 200)),
        ("XavierNormal", (), (100, 400)),
        ("XavierNormal", (10, None, 2.0), (40, 50, 4, 5)),
        ("XavierUniform", (), (40000,)),
        ("XavierUniform", (None, 7), (100, 100, 4)),
        ("KaimingNormal", (), (100, 400)),
        ("KaimingNormal", (None, 0.5, "leaky_relu", "fan_out"), (20, 100, 4, 5)),
        ("KaimingUniform", (), (20, 100, 4, 5)),
        ("KaimingUniform", (9, 0.0, "tanh"), (100, 400)),
        ("Orthogonal", (2.0,), (100, 20, 20)),
    ],
    ids=str,
)
def test_distributions(compare, kind, options, shape):
    def run(fw):
        fw.seed(1)
        values = fw.create_parameter(shape, "float32", attr=getattr(fw.nn.initializer, kind)(*options)).numpy()
        spread = values.std()
        return np.quantile(values, [0.02, 0.25, 0.5, 0.75, 0.98]) / spread, np.array([math.log(spread) % 3])

    compare(run, tol=0.02)


def parameters_of(function):
    listed = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in listed if each.kind is not each.VAR_KEYWORD]


def test_signatures_of_methods(paddle):
    modules = [f"oarlock.nn._{name}" for name in ["activations", "losses", "linear", "stateless"]]
    layers = [name for name in oarlock.nn.__all__ if getattr(getattr(oarlock.nn, name), "__module__", "") in modules]
    pairs = [(getattr(oarlock.nn, name).forward, getattr(paddle.nn, name).forward) for name in layers]
    methods = [name for name in dir(oarlock.nn.Layer) if name[0] != "_" and name != "state_dict"]
    pairs += [(getattr(oarlock.nn.Layer, name), getattr(paddle.nn.Layer, name)) for name in methods]
    differing = [ours.__qualname__ for ours, theirs in pairs if parameters_of(ours) != parameters_of(theirs)]
    assert len(pairs) > 80 and not differing
