"""`nn.utils`, `vision.ops`, and the loose calls that ported models make."""

import pytest

from .support import fill, normal


def trained(fw):
    layer = fill(fw.nn.Linear(3, 2))
    (layer(fw.to_tensor(normal(4, 3))) ** 2).sum().backward()
    return layer


@pytest.mark.parametrize("limit, order", [(0.1, 2), (0.1, 1), (0.1, float("inf")), (0.1, 0), (1e4, 2.0)])
def test_clip_grad_norm(compare, limit, order):
    def clipped(fw):
        parameters = trained(fw).parameters()
        return fw.nn.utils.clip_grad_norm_(parameters, limit, order, True), [each.grad for each in parameters]

    compare(clipped, grad=False)


def test_clip_grad_value(compare):
    def clipped(fw):
        layer = trained(fw)
        fw.nn.utils.clip_grad_value_(layer.weight, 0.3)
        return layer.weight.grad, layer.bias.grad

    compare(clipped, grad=False)


def test_parameters_as_a_vector(compare):
    def reversed_(fw):
        parameters = trained(fw).parameters()
        vector = fw.nn.utils.parameters_to_vector(parameters)
        fw.nn.utils.vector_to_parameters(vector.flip(0), parameters)
        return vector, vector.stop_gradient, parameters

    compare(reversed_, grad=False)


@pytest.mark.parametrize(
    "options",
    [{}, {"norm_layer": None, "dilation": 2, "groups": 2}, {"activation_layer": None, "stride": 2, "padding": 0}],
    ids=["default", "no-norm", "no-activation"],
)
@pytest.mark.filterwarnings("ignore:When training")
def test_conv_norm_activation(compare, options):
    def block(fw, x):
        layer = fill(fw.vision.ops.ConvNormActivation(2, 4, **options))
        return layer(x), list(layer.state_dict())

    compare(block, normal(2, 2, 5, 5))


def test_activations_take_pytorchs_inplace_for_a_name(compare):
    def activate(fw, x):
        plain = ["ReLU", "ReLU6", "Hardswish", "Hardsigmoid", "Swish", "Mish"]
        layers = [*(getattr(fw.nn, name)(True) for name in plain), fw.nn.LeakyReLU(0.2, True), fw.nn.ELU(1.0, False)]
        return [layer(x) for layer in layers], fw.nn.functional.relu(x, True)

    compare(activate, normal(2, 3))
