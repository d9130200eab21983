"""What is special to the GPU place. test_gpu.py runs these, on the stand-in and on a real GPU."""

import copy
import pickle
import re

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import amp, nn
from oarlock.device import _gpu

from .support import assert_close, default_place, leaf, mlp, normal, recording, reference_kernels


@pytest.fixture(autouse=True)
def cupy():
    """The GPU's library. New tensors go to the CPU, so whatever is on the GPU has been sent there."""
    if ol.get_device() == "cpu":
        pytest.skip("runs with --place gpu")
    library = ol.ones([]).place._namespace
    with default_place("cpu"):
        yield library


@pytest.fixture
def deferred_checks(monkeypatch):
    monkeypatch.setattr(_gpu._session, "checks_at_once", False)


class Vision(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(2, 4, 3, padding=1, bias_attr=False), nn.BatchNorm2D(4), nn.ReLU())
        self.depthwise = nn.Sequential(nn.Conv2D(4, 4, 3, 2, groups=4), nn.GroupNorm(2, 4), nn.Hardswish())
        self.pool, self.head = nn.MaxPool2D(2), nn.Linear(4, 3)

    def forward(self, x):
        x = F.interpolate(self.pool(self.stem(x)), scale_factor=2, mode="bilinear")
        return self.head(F.dropout(F.adaptive_avg_pool2d(self.depthwise(x), 1).flatten(1), 0.2))


class Language(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(7, 8, padding_idx=0), nn.LSTM(8, 8)
        self.block, self.head = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"), nn.Linear(8, 3)

    def forward(self, ids):
        x = self.block(self.lstm(self.words(ids))[0]).reshape([5, 6, 2, 4])
        return self.head(F.scaled_dot_product_attention(x, x, x, is_causal=True)[:, -1].flatten(1))


INPUTS = {Vision: normal(5, 2, 8, 8), Language: np.arange(30).reshape(5, 6) % 7}
LABELS = np.array([0, 2, -100, 1, 2])


def trainer(kind, place, optimizer="Momentum", level="O0", half="float16"):
    ol.seed(1)
    model = kind().to(place)
    stepper = getattr(ol.optimizer, optimizer)(
        0.01, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1)
    )
    amp.decorate(model, stepper, level, half)
    x, y = ol.to_tensor(INPUTS[kind], place=place), ol.to_tensor(LABELS, place=place)

    def step():
        with amp.auto_cast(level=level, dtype=half):
            loss = F.cross_entropy(model(x), y)
        loss.backward()
        stepper.step()
        stepper.clear_grad()
        return loss

    return model, stepper, step


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize(
    "options, tolerance", [({}, 1e-4), ({"level": "O1"}, 1e-2), ({"level": "O2", "half": "bfloat16"}, 5e-2)]
)
def test_training_gives_the_cpu_s_numbers_dropout_included(kind, options, tolerance):
    def run(place):
        model, _, step = trainer(kind, place, **options)
        return [tensor.astype("float32") for tensor in (*(step() for _ in range(3)), *model.state_dict().values())]

    for ours, on_cpu in zip(run("gpu"), run("cpu"), strict=True):
        assert ours.place.is_gpu_place()
        assert_close(ours, on_cpu, tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["SGD", "Momentum", "Adam", "AdamW", "Adagrad", "Adadelta", "RMSProp", "Lamb"])
def test_optimizers_step_as_on_the_cpu(name, dtype):
    def run(place):
        weights = [leaf(normal(*shape), dtype).detach().to(place) for shape in ((), (3, 4), (9001,))]
        groups = [{"params": weights[:1], "learning_rate": 0.5}, {"params": weights[1:], "weight_decay": 0.1}]
        optimizer = getattr(ol.optimizer, name)(0.1, parameters=groups if name != "Lamb" else weights)
        for step in range(3):
            for weight in weights:
                weight.stop_gradient, weight.grad = False, ol.to_tensor(normal(*weight.shape, seed=step + 1), dtype)
            optimizer.step()
        return weights

    for ours, on_cpu in zip(run("gpu"), run("cpu"), strict=True):
        assert_close(ours, on_cpu)


@pytest.mark.parametrize(
    "function, shape",
    [
        (F.softmax, (3, 1500)),
        (F.log_softmax, (700, 33)),
        (F.gelu, (70_001,)),
        (lambda x: F.cross_entropy(x, ol.arange(300, device=x.place) % 7, ignore_index=3), (300, 1000)),
        (lambda x: F.layer_norm(x + 100, 777, x[0], x[1]), (9, 777)),
        (lambda x: F.group_norm(x, 2, weight=x[0, 0, 0], data_format="NHWC"), (3, 60, 60, 6)),
        (lambda x: (norm := nn.BatchNorm2D(3).to(x.place))(x) + (norm._mean + norm._variance).sum(), (9, 3, 50, 50)),
    ],
)
def test_kernels_give_the_reference_result_at_sizes_that_span_blocks(function, shape):
    def run(place):
        x = ol.to_tensor(normal(*shape), place=place, stop_gradient=False)
        y = function(x)
        return y, *ol.grad(y, x, ol.to_tensor(normal(*y.shape, seed=1), place=place))

    with reference_kernels():
        expected = run("cpu")
    for ours, wanted in zip(run("gpu"), expected, strict=True):
        assert_close(ours, wanted, 2e-4)


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("optimizer, level", [("AdamW", "O0"), ("Lamb", "O2")])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_training_step_reads_nothing_on_the_host(kind, optimizer, level, cupy, deferred_checks):
    _, _, step = trainer(kind, "gpu", optimizer, level)
    step()
    if hasattr(cupy, "IS_STAND_IN"):
        before = cupy.host_reads
        loss = step()
        assert cupy.host_reads == before
    else:
        with pytest.importorskip("cupyx").allow_synchronize(False):
            loss = step()
    assert np.isfinite(loss.item())


def test_every_cuda_kernel_is_launched_as_its_signature_says(cupy, monkeypatch, deferred_checks):
    if not hasattr(cupy, "IS_STAND_IN"):
        pytest.skip("a real GPU runs them in the other tests")
    from oarlock.kernels import gpu

    monkeypatch.setattr(_gpu._session, "kernels", gpu.KERNELS)
    for kind, optimizer in ((Vision, "SGD"), (Vision, "Momentum"), (Language, "AdamW")):
        trainer(kind, "gpu", optimizer)[2]()
    ol.ones([2, 3], "float64", device="gpu").T.erf()
    code = "".join(module.SOURCE.code_for("f") for module in (gpu.elementwise, gpu.norms, gpu.softmax, gpu.updates))
    assert cupy.launched == set(re.findall(r"^(?:KERNEL |RULE\()(\w+)", code, re.M))


def test_cases_where_cupy_differs_from_numpy():
    def there(values, dtype="float32"):
        return ol.to_tensor(values, dtype, "gpu")

    x, y = np.float32([1, 1e9, 5, -5, 7, 0]), np.float32([0.1, 7, np.inf, np.inf, -2, 3])
    assert (there(x) % there(y)).tolist() == (x % y).tolist() and (there(x) // there(y)).tolist() == (x // y).tolist()
    assert ol.index_add(there([1], "int8"), there([0, 0], "int64"), 0, there([2, 3], "int8")).tolist() == [6]
    assert ol.unique(there([[1, 0], [0, 1], [1, 0]], "bool"), axis=0).tolist() == [[False, True], [True, False]]
    assert (there([[1] * 4096], "float16") @ there([[1]] * 4096, "float16")).item() == 4096
    with pytest.raises(ValueError, match="Singular matrix"):
        there([[1, 1], [1, 1]]).inverse()
    with pytest.raises(ValueError, match="probabilit"):
        F.binary_cross_entropy(there([-np.inf]), there([1]))
    with pytest.raises(IndexError, match="length 0"):
        there([])[there([0], "int64")] = 1


def test_a_bad_label_is_raised_with_the_next_value_that_is_read(deferred_checks):
    scores = ol.ones([2, 3], device="gpu")
    loss = F.cross_entropy(scores, ol.to_tensor([1, 7], place="gpu"))
    F.cross_entropy(scores, ol.to_tensor([1, 2], place="gpu"))
    with pytest.raises(ValueError, match=r"label 7 is not one of the 3 classes.*CUDA_LAUNCH_BLOCKING=1"):
        loss.tolist()
    scores[ol.to_tensor([-3], place="gpu")]
    with pytest.raises(IndexError, match="-3"):
        ol.device.synchronize()
    assert scores.sum().item() == 6


def test_tensors_move_with_their_gradients():
    x = leaf([1, 2])
    there = x.cuda()
    assert there.place == ol.CUDAPlace(0) == there.to("cuda:0").place and there.cuda() is there and x.cpu() is x
    assert str(there.place) == "Place(gpu:0)" and "[1., 2.]" in repr(there)
    (there * there).to("cpu", "float64").sum().backward()
    assert x.grad.place == ol.CPUPlace() and x.grad.tolist() == [2, 4]
    assert copy.deepcopy(there.detach()).place == pickle.loads(pickle.dumps(there)).place == there.place
    x.set_value(there * 2)
    assert x.tolist() == ol.to_tensor(there * 2).tolist() == [2, 4]


def test_mixing_places_is_a_clear_error():
    here, there = ol.ones([2, 2]), ol.ones([2, 2], device="gpu")
    for mix in (lambda: here + there, lambda: ol.concat([there, here]), lambda: nn.Linear(2, 2)(there)):
        with pytest.raises(ValueError, match=r"got tensors on Place\(.pu.*\) and on Place\(.pu.*\). Move them"):
            mix()
    assert (there * 2 + np.ones(2, "float32") + [1.0, 1.0])[[0, 1], ol.to_tensor([1, 0])].tolist() == [4, 4]


def test_a_model_moves_in_mid_training_and_files_load_on_either_place(tmp_path):
    def run(places):
        model = mlp(4, 8, 3)
        optimizer = ol.optimizer.AdamW(0.1, parameters=model.parameters())
        for place in places:
            model.to(place)(ol.to_tensor(normal(5, 4), place=place)).square().mean().backward()
            optimizer.step()
            for owner, name in ((model, "m.safetensors"), (optimizer, "m.pdopt")):
                ol.save(owner.state_dict(), tmp_path / name)
                with default_place(places[0]):
                    owner.set_state_dict(ol.load(tmp_path / name))
        return model[0].weight

    assert_close(run(["gpu", "cpu", "gpu"]), run(["cpu"] * 3))


def test_random_draws_are_those_of_the_cpu():
    def draw(place):
        ol.seed(4)
        with default_place(place):
            masks = [F.dropout(ol.ones([count]), 0.3) for count in (5, 70_001, 8)]
            return [ol.randn([3]), ol.randperm(5), nn.Linear(2, 2).weight, *masks]

    for ours, on_cpu in zip(draw("gpu"), draw("cpu"), strict=True):
        assert ours.place.is_gpu_place() and ours.tolist() == on_cpu.tolist()


def test_dlpack_shares_gpu_memory(cupy):
    array = cupy.zeros(3, "float32")
    x = ol.from_dlpack(array)
    twin = ol.from_dlpack(x)
    x[1] = 5
    assert x.place.is_gpu_place() and array.get().tolist() == twin.tolist() == [0, 5, 0]
    cupy.from_dlpack(x)[2] = 7
    assert ol.from_dlpack(array, device="cpu").tolist() == [0, 5, 7]
    ol.device.cuda.empty_cache()


def test_a_recorded_program_runs_there():
    with default_place("gpu"):
        model = mlp(4, 3)
        with recording() as program:
            loss = model(ol.static.data("x", [2, 4])).sum()
        (result,) = ol.static.Executor().run(program, {"x": normal(2, 4)}, [loss], return_numpy=False)
        assert result.place.is_gpu_place()
        assert_close(result, model(ol.to_tensor(normal(2, 4))).sum())


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_delivers_to_the_gpu(workers):
    with default_place("gpu"):
        batches = list(ol.io.DataLoader(ol.io.TensorDataset([normal(4, 2)]), batch_size=4, num_workers=workers))
    assert batches[0][0].place.is_gpu_place()
    assert_close(batches[0][0], normal(4, 2))
