"""Mixed precision. Paddle switches it off on a CPU, so these tests state the values themselves."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import amp, nn

from .support import assert_close, leaf, mlp, normal

halves = pytest.mark.parametrize("half", ["float16", "bfloat16"])


def parameter(*values, dtype="float32"):
    return ol.create_parameter([len(values)], dtype, default_initializer=nn.initializer.Assign(list(values)))


@halves
@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, "HHFFF"),
        ({"level": "OD"}, "HFFFF"),
        ({"level": "O2"}, "HHHFH"),
        ({"level": "O2", "use_promote": False}, "HHHHH"),
        ({"level": "O0"}, "FFFFF"),
        ({"enable": False}, "FFFFF"),
        ({"custom_white_list": {"softmax", "elementwise_add"}}, "HHHHF"),
        ({"custom_black_list": ["matmul_v2"]}, "FFFFF"),
    ],
)
def test_which_ops_run_in_16_bits(half, options, expected):
    layer, x = nn.Linear(4, 4), ol.to_tensor(normal(2, 4))
    with amp.auto_cast(dtype=half, **options):
        y = layer(x)
        results = [y, F.relu(y), F.softmax(y), y + x, y.mean()]
    assert [result.dtype.name for result in results] == [{"H": half, "F": "float32"}[each] for each in expected]
    results[-1].backward()
    assert layer.weight.grad.dtype == layer(x).dtype == ol.float32


def test_convolutions_and_attention_are_lowered_and_float64_is_not():
    with amp.auto_cast():
        assert nn.Conv2D(1, 2, 3)(ol.ones([1, 1, 4, 4])).dtype == ol.float16
        assert nn.MultiHeadAttention(4, 2)(ol.ones([1, 3, 4])).dtype == ol.float16
        assert ol.matmul(ol.ones([2, 2], "float64"), ol.ones([2, 2], "float64")).dtype == ol.float64
        with amp.auto_cast(enable=False):
            assert ol.matmul(ol.ones([2, 2]), ol.ones([2, 2])).dtype == ol.float32


@halves
def test_sums_and_products_accumulate_in_float32(half):
    ones = ol.ones([4096, 2], half)  # Added one by one, float16 would stop at 2048 and bfloat16 at 256.
    assert ones.sum(0).tolist() == ol.matmul(ones, ones, transpose_x=True)[0].tolist() == [4096, 4096]
    bias = ol.zeros([2], half)
    bias.stop_gradient = False
    (ones + bias).sum().backward()
    assert bias.grad.tolist() == [4096, 4096]


def test_the_library_s_own_work_is_not_lowered():
    w, x = parameter(0), ol.ones([2])
    optimizer = ol.optimizer.SGD(1, [w], grad_clip=nn.ClipGradByGlobalNorm(1))
    (w * 1e6).sum().backward()
    with amp.auto_cast(level="O2", use_promote=False):
        optimizer.step()
        x.scale_(1.0001)
        assert amp.GradScaler().scale(ol.ones([])).item() == 65536 and ol.grad(w.sum(), w)[0].dtype == ol.float32
        assert ol.to_tensor([-300, 300], "float16").var(unbiased=False).item() == 90000
    assert_close(ol.concat([w, x]), [-1, 1.0001, 1.0001], 1e-6)


def test_a_parameter_in_two_optimizers_is_unscaled_once():
    w, scaler = parameter(0), amp.GradScaler()
    scaler.scale(w.sum()).backward()
    for optimizer in (ol.optimizer.SGD(1, [w]), ol.optimizer.SGD(1, [{"params": [w]}])):
        scaler.step(optimizer)
    assert w.item() == -2


def test_bad_options_are_named():
    for options, complaint in [
        ({"level": "02"}, "with a letter O"),
        ({"dtype": "float32"}, "'float16' or 'bfloat16'"),
        ({"custom_white_list": ["exp"], "custom_black_list": ["exp"]}, "both"),
    ]:
        with pytest.raises(ValueError, match=complaint), amp.auto_cast(**options):
            pass
    with pytest.warns(UserWarning, match="'no_such_op'.*no effect"), amp.auto_cast(custom_black_list=["no_such_op"]):
        pass


def test_decorate_spares_norms_and_excluded_layers_and_saves_float32():
    model = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2), nn.Linear(2, 2), nn.PReLU())
    weight = model[0].weight
    assert amp.decorate(model, level="O1") is model and weight.dtype == ol.float32
    amp.decorate(model, level="O2", save_dtype="float32", excluded_layers=[model[2], nn.PReLU])
    assert model[0].weight is weight
    assert [layer.parameters()[0].dtype.name for layer in model] == ["float16", "float32", "float32", "float32"]
    state = model.state_dict()
    assert {tensor.dtype.name for tensor in state.values()} == {"float32"}
    model.set_state_dict(state | {"0.weight": ol.ones([2, 2])})
    assert weight.tolist() == [[1, 1], [1, 1]]


@halves
@pytest.mark.parametrize("master_weight, expected", [(None, 0.96875), (False, 1)])
def test_master_weights_keep_steps_that_16_bits_would_lose(half, master_weight, expected):
    layer = nn.Layer()
    layer.w = parameter(1)
    optimizer = ol.optimizer.SGD(2**-13, layer.parameters())
    amp.decorate(layer, optimizer, "O2", half, master_weight)
    for _ in range(256):
        layer.w.sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    assert layer.w.item() == expected


def test_master_gradients_accumulate_in_float32():
    layer = nn.Layer()
    layer.w = parameter(1)
    amp.decorate(layer, level="O2", dtype="bfloat16", master_grad=True)
    for _ in range(300):
        layer.w.sum().backward()
    assert (layer.w.grad.dtype, layer.w.grad.item()) == (ol.float32, 300)


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_the_scale_keeps_a_gradient_that_float16_would_flush(level):
    def step(scaler):
        layer = nn.Linear(1, 1, nn.initializer.Constant(0), bias_attr=False)
        optimizer = ol.optimizer.SGD(2**30, layer.parameters())
        amp.decorate(layer, optimizer, level)
        with amp.auto_cast(level=level):
            loss = layer(ol.ones([1, 1])).astype("float32").sum() * 2**-30
        scaler.scale(loss).backward()
        scaler.minimize(optimizer, loss)
        return layer.weight.item()

    assert (step(amp.GradScaler(enable=False)), step(amp.GradScaler())) == (0, -1)


def test_the_scaler_skips_shrinks_and_grows():
    w = parameter(0)
    optimizer = ol.optimizer.SGD(1, [w])
    scaler = amp.GradScaler(init_loss_scaling=8, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)
    history = []
    for slope in (1, 1, np.inf, np.nan, 1, np.inf, 1, 1):
        scaler.scale((w * slope).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        history.append((w.item(), scaler.state_dict()["scale"].item()))
    assert history == [(-1, 8), (-2, 16), (-2, 16), (-2, 8), (-3, 8), (-3, 8), (-4, 8), (-5, 16)]


def test_gradients_are_unscaled_once_and_before_clipping():
    w, scaler = parameter(0), amp.GradScaler()
    optimizer = ol.optimizer.SGD(1, [w], grad_clip=nn.ClipGradByValue(5))
    scaler.scale((w * 3).sum()).backward()
    assert w.grad.item() == 3 * 65536
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already unscaled"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    assert w.item() == -3
    with pytest.raises(RuntimeError, match=r"update\(\)"):
        scaler.step(optimizer)


def test_the_scaler_s_state_survives_a_file(tmp_path):
    scaler, resumed = amp.GradScaler(init_loss_scaling=4, incr_ratio=3), amp.GradScaler()
    w = leaf([1])
    scaler.scale(w.sum()).backward()
    scaler.minimize(ol.optimizer.SGD(1, [w]))
    ol.save(scaler.state_dict(), tmp_path / "scaler")
    resumed.load_state_dict(ol.load(tmp_path / "scaler"))
    assert resumed.state_dict() == scaler.state_dict() and resumed.state_dict()["incr_count"] == 1
    with pytest.raises(ValueError, match="decr_ratio must be between 0 and 1"):
        resumed.set_decr_ratio(2)


@halves
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_training_follows_float32(half, level):
    def losses(enable):
        model, scaler = mlp(8, 16, 3), amp.GradScaler(enable, 1024)
        optimizer = ol.optimizer.AdamW(0.01, parameters=model.parameters())
        amp.decorate(model, optimizer, level if enable else "O1", half)
        for _ in range(20):
            with amp.auto_cast(enable, level=level, dtype=half):
                loss = F.cross_entropy(model(ol.to_tensor(normal(32, 8))), ol.arange(32) % 3)
            scaler.scale(loss).backward()
            scaler.minimize(optimizer, loss)
            optimizer.clear_grad()
            yield loss.item()

    assert_close(list(losses(True)), list(losses(False)), 0.02)
