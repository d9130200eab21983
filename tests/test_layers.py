"""Layers, containers and initializers, where Paddle cannot be the judge."""

import math
import pickle

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn


def test_a_layer_list_renumbers_itself():
    a, b, c = (nn.Linear(1, 1, bias_attr=False) for _ in range(3))
    layers = nn.LayerList([a, b])
    layers.insert(0, c)
    del layers[1]
    assert list(layers) == [c, b] and list(layers.state_dict()) == ["0.weight", "1.weight"]
    assert layers[-1] is b and list(layers[:1]) == [c]
    with pytest.raises(TypeError, match="takes a Layer"):
        layers.insert(0, "relu")
    assert list(layers) == [c, b]


def test_dicts_and_parameter_lists_register_their_members():
    net = nn.Layer()
    net.heads = nn.LayerDict({"keys": nn.Linear(1, 1, bias_attr=False), "other": nn.ReLU()})
    net.gains = nn.ParameterList([ol.create_parameter([1], "float32")])
    net.named = nn.ParameterDict({"a": ol.create_parameter([1], "float32")})
    assert list(net.state_dict()) == ["heads.keys.weight", "gains.0", "named.a"]
    net.heads.pop("keys")
    del net.gains
    assert list(net.heads.keys()) == ["other"] and list(net.state_dict()) == ["named.a"]


def test_a_parameter_is_not_replaced_by_a_plain_tensor():
    layer = nn.Linear(1, 1)
    with pytest.raises(TypeError, match="set_value"):
        layer.weight = layer.weight * 2
    layer.bias = None
    assert list(layer.state_dict()) == ["weight"]


def test_forgetting_to_initialise_the_base_class():
    class Net(nn.Layer):
        def __init__(self):
            self.fc = nn.Linear(1, 1)

    with pytest.raises(RuntimeError, match=r"super\(\).__init__\(\)"):
        Net()


@pytest.mark.parametrize(
    "initializer, deviation",
    [
        (None, (2 / 500) ** 0.5),
        (nn.initializer.XavierNormal(gain=2), 2 * (2 / 500) ** 0.5),
        (nn.initializer.KaimingUniform(), (2 / 200) ** 0.5),
        (nn.initializer.KaimingNormal(mode="fan_out", nonlinearity="linear"), (1 / 300) ** 0.5),
        (nn.initializer.Normal(0, 3), 3),
    ],
)
def test_initializer_deviations(initializer, deviation):
    assert nn.Linear(200, 300, initializer).weight.std().item() == pytest.approx(deviation, rel=0.02)


def test_a_seed_repeats_weights_and_masks_and_dropout_leaves_the_shared_stream_alone():
    def draw(with_dropout):
        ol.seed(5)
        mask = nn.Dropout()(ol.ones([50])).tolist() if with_dropout else None
        return mask, nn.Linear(2, 2).weight.tolist()

    assert draw(True) == draw(True) and draw(True)[1] == draw(False)[1]


def test_dropout_along_an_axis():
    rows = nn.Dropout(0.5, axis=0)(ol.ones([40, 3])).tolist()
    assert {tuple(row) for row in rows} == {(0, 0, 0), (2, 2, 2)}


def test_channel_dropout_drops_whole_channels():
    planes = nn.Dropout2D(data_format="NHWC")(ol.ones([4, 3, 3, 10])).numpy().transpose(0, 3, 1, 2).reshape(40, 9)
    assert {tuple(plane) for plane in planes} == {(0,) * 9, (2,) * 9}
    assert nn.Dropout3D().eval()(ol.ones([1, 2, 1, 1, 1])).sum().item() == 2


def test_a_pickled_model_runs_with_its_options_and_hooks():
    net = nn.Sequential(nn.Embedding(4, 3, 0), nn.Linear(3, 4), nn.GELU(True), nn.GLU(), nn.ReLU(), nn.Softmax(0))
    net.register_forward_post_hook(doubled, always_call=True)
    ids, loss = ol.to_tensor([1, 0, 3]), nn.CrossEntropyLoss(ol.to_tensor([1.0, 2.0]))
    twin, twin_loss = pickle.loads(pickle.dumps((net, loss)))
    assert twin_loss(twin(ids), ids % 2).item() == loss(net(ids), ids % 2).item()
    assert [p.name for p in twin.parameters()] == [p.name for p in net.parameters()]


def doubled(layer, inputs, output):
    return output * 2


def test_an_assigned_tensor_follows_the_layer_and_gives_way_to_anything():
    class Net(nn.Layer):
        scale = property(lambda self: self._scale, lambda self, value: setattr(self, "_scale", value * 2))
        cache = None

    net = Net()
    net.mask, net.scale, net.cache = ol.ones([2]), ol.ones([]), ol.ones([])
    assert net.double().mask.dtype == "float64" and net.scale.item() == 2 and net.cache.item() == 1
    net.mask = [1, 2]
    assert net.mask == [1, 2] and list(dict(net.named_buffers())) == ["_scale"] and not net.state_dict()


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_a_cast_spares_integers_and_running_statistics(half):
    net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2))
    net.register_buffer("steps", ol.to_tensor([1001]))
    assert getattr(net, half)()(ol.randn([3, 2]).astype(half)).dtype == half
    assert [each.dtype.name for each in (net[0].weight, net[1]._variance, net.steps)] == [half, "float32", "int64"]
    assert getattr(net, half)(excluded_layers=[])[1]._variance.dtype == half
    assert net.astype("float64").steps.dtype == "int64"


def test_an_optimizer_keeps_training_a_parameter_made_from_a_view():
    weight = nn.Parameter(ol.arange(6.0).reshape([2, 3]).t())
    (weight * weight).sum().backward()
    ol.optimizer.SGD(0.25, parameters=[weight]).step()
    assert weight.tolist() == [[0, 1.5], [0.5, 2], [1, 2.5]]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_set_state_dict_reads_bfloat16_bits(dtype):
    layer = nn.Linear(1, 2, bias_attr=False).astype(dtype)
    layer.set_state_dict({"weight": np.array([[0x3F80, 0xC020]], "uint16")})
    assert layer.weight.astype("float32").tolist() == [[1, -2.5]]


def test_a_bad_value_in_a_state_changes_nothing():
    layer = nn.Linear(1, 1, nn.initializer.Constant(3))
    with pytest.raises(TypeError, match="cannot load bias"):
        layer.set_state_dict({"weight": np.zeros((1, 1)), "bias": "text"})
    assert layer.weight.item() == 3


def test_loading_goes_past_a_hook_that_gives_copies():
    layer = nn.Linear(1, 1)
    layer.register_state_dict_hook(lambda state: {key: value.astype("float64") for key, value in state.items()})
    with pytest.warns(UserWarning):
        wrapped = ol.DataParallel(layer)
    assert wrapped.set_state_dict({"weight": ol.ones([1, 1]), "bias": ol.ones([1])}) == ([], [])
    assert layer(ol.ones([1, 1])).item() == 2


def test_load_state_dict_can_take_the_given_dtypes():
    layer = nn.Linear(1, 1)
    layer.load_state_dict(nn.Linear(1, 1).double().state_dict(), assign=True)
    assert layer.weight.dtype == "float64"


def test_a_failing_always_call_hook_does_not_hide_the_error():
    layer = nn.Layer()
    layer.register_forward_post_hook(lambda *_: 1 / 0, always_call=True)
    with pytest.warns(UserWarning, match="ZeroDivisionError"), pytest.raises(NotImplementedError):
        layer()


def test_an_embedding_trains_the_table_that_it_is_given():
    layer = nn.Embedding(2, 1, padding_idx=0, _weight=ol.ones([2, 1]), sparse=True)
    layer(ol.to_tensor([1, 1, 0])).sum().backward()
    assert [(p.tolist(), p.grad.tolist()) for p in layer.parameters()] == [([[0], [1]], [[0], [2]])]


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 2)])
def test_orthogonal(shape):
    matrix = ol.create_parameter(shape, "float64", attr=nn.initializer.Orthogonal(-2)).numpy().reshape(shape[0], -1)
    gram = matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
    np.testing.assert_allclose(gram, 4 * np.eye(len(gram)), atol=1e-12)


@pytest.mark.parametrize("a, b, mean", [(30, math.inf, 30.033), (-math.inf, 0, -0.798), (-1e-3, 1e-3, 0), (5, 5, 5)])
def test_a_truncated_normal_reaches_any_range(a, b, mean):
    values = ol.create_parameter([20000], "float64", attr=nn.initializer.TruncatedNormal(a=a, b=b)).numpy()
    assert a <= values.min() <= values.max() <= b and values.mean() == pytest.approx(mean, abs=0.015)


def test_summary_counts_each_parameter_once_and_leaves_no_trace(capsys):
    shared = nn.Linear(2, 2)
    net = nn.Sequential(shared, nn.Dropout().eval(), shared)
    net.unused = net.create_parameter([1000], ol.ParamAttr(trainable=False))
    assert ol.summary(net, (-1, 2)) == {"total_params": 1006, "trainable_params": 6}
    printed = capsys.readouterr().out
    assert printed.count("Linear-") == 2 and "[[1, 2]]" in printed and "Non-trainable params: 1,000" in printed
    with pytest.raises(ValueError, match="linear"):
        ol.summary(net, (1, 3))
    assert [layer.training for layer in net.sublayers(True)] == [True, True, False] and not shared._forward_post_hooks


@pytest.mark.parametrize(
    "mistake, complaint",
    [
        (lambda: nn.Embedding(0, 2), "positive num_embeddings"),
        (lambda: nn.Embedding(3, 2, padding_idx=-4), "Use -3 to 2"),
        (lambda: nn.Embedding(3, 2, _weight=ol.ones([2, 3])), r"shape \[3, 2\]"),
        (lambda: nn.Linear(-1, 2), r"shape \[-1, 2\]"),
        (lambda: nn.Linear(1, 2, 0.5), "attr is a ParamAttr"),
        (lambda: nn.Linear(1, 2, nn.initializer.Normal), "initializer is one such as"),
        (lambda: nn.Linear(1, 2).to("tpu"), "tpu"),
        (lambda: nn.Linear(1, 2).float("Linear"), "class of layers"),
        (lambda: nn.Linear(1, 2).set_state_dict("model.pdparams"), r"load\(path\)"),
        (lambda: nn.Linear(1, 2).register_forward_pre_hook(3), "must be a function"),
        (lambda: nn.MSELoss("batchmean"), "reduction is one of"),
        (lambda: nn.CosineEmbeddingLoss(2), "from -1 to 1"),
        (lambda: nn.initializer.Orthogonal()(ol.ones([3])), "two axes"),
        (lambda: nn.initializer.XavierNormal()(ol.ones([3], "int64")), "XavierNormal draws floats"),
        (lambda: nn.initializer.TruncatedNormal(a=1, b=0), "a <= b"),
        (lambda: nn.initializer.KaimingNormal(3, mode="fan_out"), "needs mode='fan_in'"),
        (lambda: ol.summary(nn.ReLU()), "needs an input_size"),
        (lambda: ol.summary(nn.ReLU(), (None, -1)), "for the batch only"),
    ],
)
def test_mistakes_are_explained(mistake, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        mistake()


def test_gradient_clipping_and_vectors_refuse_bad_input():
    layer = nn.Linear(2, 1)
    assert nn.utils.clip_grad_norm_(layer.parameters(), 1).item() == 0
    layer(ol.ones([1, 2])).sum().backward()
    nn.utils.clip_grad_norm_(iter(layer.parameters() * 2), 0.5, float("inf"))
    assert layer.bias.grad.item() == pytest.approx(0.5, 1e-4)
    layer(ol.full([1, 2], float("inf"))).sum().backward()
    with pytest.raises(RuntimeError, match="norm is inf"):
        nn.utils.clip_grad_norm_(layer.parameters(), 1, error_if_nonfinite=True)
    with pytest.raises(ValueError, match="0 or more"):
        nn.utils.clip_grad_value_(layer.parameters(), -1)
    with pytest.raises(ValueError, match="at least 3 values"):
        nn.utils.vector_to_parameters(ol.ones([2]), layer.parameters())


def test_only_marked_statistics_keep_a_layer_in_float32():
    model = nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1D(1))
    model[0]._variance = 0.1
    assert [layer.weight.dtype for layer in model.float16()] == [ol.float16, ol.float32]


@pytest.mark.parametrize("shape, given", [([], [1]), ([1], [])])
def test_a_single_number_loads_in_either_shape(shape, given):
    layer = nn.Layer()
    layer.scale = layer.create_parameter(shape, is_bias=True)
    assert layer.set_state_dict({"scale": ol.full(given, 3.0)}) == ([], [])
    assert (layer.scale.item(), layer.scale.shape) == (3, shape)


def test_a_declared_member_still_follows_its_registry():
    layer, other = nn.Linear(2, 2), nn.Linear(2, 2).weight
    layer._parameters["weight"] = other
    assert layer.weight is other and not hasattr(nn.Linear, "weight")
    del layer._parameters["weight"]
    assert not hasattr(layer, "weight")
    layer.weight = computed = other * 2  # As weight normalisation does.
    assert layer.weight is computed


def test_a_layer_that_skipped_its_init_says_so():
    class Forgetful(nn.Layer):
        def __init__(self):
            pass

        def forward(self, x):
            return x

    with pytest.raises(RuntimeError, match=r"Call super\(\).__init__\(\) in Forgetful"):
        Forgetful()(ol.ones([1]))
