"""Containers, initializers and dropout. Layer itself is in conformance/."""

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
