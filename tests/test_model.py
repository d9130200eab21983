"""Model in one process. differential/ compares it with Paddle's, and ranks/ runs it in jobs."""

import csv
import os
import signal
import struct
import sys

import numpy as np
import pytest

import oarlock as ol
from oarlock import callbacks, nn
from oarlock.model import _saving
from oarlock.static import InputSpec

from .fitting import Census, Crash, Epochs, Mishap, Noisy, Stream, crash, digest, prepared, restless_network, samples
from .support import assert_close, mlp, normal


def test_fit_has_the_bits_of_a_loop_by_hand():
    model, data = prepared(restless_network()), samples(22)
    model.fit(data, samples(5), 4, 2, verbose=0)
    twin = prepared(restless_network())
    loader = ol.io.DataLoader(data, batch_sampler=ol.io.DistributedBatchSampler(data, 4, shuffle=True))
    for x, y in [*loader, *loader]:
        nn.functional.cross_entropy(twin.network(x), y).backward()
        twin._optimizer.step()
        twin._optimizer.clear_grad()
    assert digest(model) == digest(twin)


def test_every_kind_of_data_trains_alike():
    data, digests = samples(14), set()
    loader = ol.io.DataLoader(data, batch_size=3)
    for source in (data, Stream(data), loader, [{"x": x.numpy(), "y": y.numpy()} for x, y in loader]):
        model = prepared()
        model.fit(source, source, 3, 2, shuffle=False, verbose=0, accumulate_grad_batches=2)
        digests.add(digest(model))
    assert len(digests) == 1


def test_the_loss_is_the_mean_over_samples():
    model, data, epochs = prepared(rate=0.0), samples(10), Epochs()
    whole = float(nn.functional.cross_entropy(model.network(ol.to_tensor(data[:][0])), ol.to_tensor(data[:][1])))
    model.fit(data, data, 4, verbose=0, callbacks=epochs)
    assert_close([epochs.trained[0]["mean_loss"], epochs.evaluated[0]["loss"]], [[whole]] * 2)
    assert model.evaluate(data, 4, verbose=0, num_iters=1) == model.evaluate(samples(4), 4, verbose=0)


def test_optional_arguments_of_forward_do_not_take_the_label():
    class Masked(nn.Linear):
        def forward(self, x, mask=None):
            return super().forward(x if mask is None else x * mask)

    x, y = samples(6).tensors
    for fields, seen in [([x, y], x), ([x, np.zeros_like(x), y], x * 0)]:
        model, data = prepared(Masked(6, 3)), ol.io.TensorDataset(fields)
        model.fit(data, batch_size=3, verbose=0)
        assert_close(model.predict(data, 4, stack_outputs=True, verbose=0)[0], model.network(ol.to_tensor(seen)))


def test_a_subclass_may_take_over_the_batches():
    class Doubled(ol.Model):
        def train_batch(self, inputs, labels=None, update=True):
            return [2 * loss for loss in super().train_batch(inputs, labels, update)]

    model, epochs = Doubled(mlp(6, 3)), Epochs()
    model.prepare(ol.optimizer.SGD(0.0, parameters=model.parameters()), nn.CrossEntropyLoss())
    model.fit(samples(4), samples(4), 4, verbose=0, callbacks=epochs)
    assert_close(epochs.trained[0]["loss"], [2 * epochs.evaluated[0]["loss"][0]])


def test_evaluating_within_an_epoch_disturbs_nothing():
    results = []
    for count in (0, 2):
        model, epochs = prepared(restless_network(), metrics=Census()), Epochs()
        look = Mishap(count, lambda: model.evaluate(samples(5), verbose=0))
        model.fit(samples(12), batch_size=4, verbose=0, callbacks=[epochs, look])
        results.append((digest(model), epochs.trained))
    assert results[0] == results[1] and epochs.trained[0]["seen"] == 12


def test_early_stopping_waits_for_a_worse_score_and_a_second_fit_starts_afresh():
    model = prepared(rate=0.0)
    for _ in range(2):
        epochs = Epochs()
        model.fit(samples(4), samples(4), 4, 9, verbose=0, callbacks=[callbacks.EarlyStopping(verbose=0), epochs])
        assert len(epochs.trained) == 2 and model.stop_training


def test_a_plateau_schedule_follows_the_evaluations():
    model = prepared(rate=ol.optimizer.lr.ReduceOnPlateau(0.1, factor=0.5, patience=0, threshold=0.99))
    model.fit(samples(4), samples(4), 2, 3, verbose=0)
    assert model._optimizer.get_lr() == 0.025


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_mixed_precision(level, tmp_path):
    model, dtypes = prepared(amp_configs={"level": level, "init_loss_scaling": 8, "incr_every_n_steps": 2}), set()
    before = model.evaluate(samples(8), 8, verbose=0)["loss"]
    watch = model.network.register_forward_post_hook(lambda _layer, _inputs, output: dtypes.add(str(output.dtype)))
    model.fit(samples(8), batch_size=4, epochs=2, verbose=0, save_dir=tmp_path)
    watch.remove()
    assert dtypes == {"float16"} and model.evaluate(samples(8), 8, verbose=0)["loss"] < before
    twin = prepared(amp_configs=level)
    twin.load(tmp_path / "final")
    assert twin._learner.scaler.state_dict()["scale"] == 32 and digest(twin) == digest(model)


def test_save_and_load(tmp_path):
    model, twin, data = prepared(), prepared(), samples(8)
    model.fit(data, batch_size=4, verbose=0)
    model.save(tmp_path / "v1.5")
    model.save(tmp_path / "served", training=False)
    x = normal(3, 6)
    assert_close(ol.jit.load(tmp_path / "served")(ol.to_tensor(x)), model.predict_batch(x)[0])
    twin.load(tmp_path / "v1.5")
    for each in (model, twin):
        each.fit(data, batch_size=4, verbose=0)
    assert digest(twin) == digest(model)

    other = prepared(mlp(6, 5, 4, seed=1))
    before = digest(other)
    with pytest.raises(ValueError, match=r"2.weight has the shape \[5, 3\] there and \[5, 4\] here.*skip_mismatch"):
        other.load(tmp_path / "v1.5")
    assert digest(other) == before
    with pytest.warns(UserWarning, match="Model.load skips 2"):
        other.load(tmp_path / "v1.5", skip_mismatch=True)
    assert_close(other.parameters()[0], ol.load(tmp_path / "v1.5.pdparams")["0.weight"])


def test_a_compiled_network():
    model, plain = prepared(ol.jit.to_static(mlp(6, 5, 3))), prepared()
    for each in (model, plain):
        each.fit(samples(8), samples(4), 4, verbose=0)
    assert_close(model.parameters()[0], plain.parameters()[0])


BAD_CALLS = {
    "Call prepare": lambda _: ol.Model(mlp(6, 3)).fit(samples(4)),
    "nothing to evaluate": lambda _: ol.Model(mlp(6, 3)).evaluate(samples(4)),
    "TensorDataset": lambda model: model.fit(tuple(samples(4).tensors)),
    "train_data is a Dataset": lambda model: model.fit(),
    "no batch in epoch 0": lambda model: model.fit(samples(4), batch_size=5, drop_last=True, verbose=0),
    "no batch in epoch 1": lambda model: model.fit(iter([samples(4)[:]]), epochs=2, verbose=0),
    "eval_data gave no batch": lambda model: model.evaluate([], verbose=0),
    "batch_size is a whole": lambda model: model.fit(samples(4), batch_size=0),
    "Pass that too": lambda model: model.fit(samples(4), checkpoint_freq=5),
    "A callback is an instance": lambda model: model.fit(samples(4), callbacks=callbacks.EarlyStopping),
    "by index": lambda model: model.fit(Stream(samples(4)), replicas=2),
    "cannot be presharded": lambda model: model.fit(samples(4), replicas=2, presharded=True),
    "presharded is True, False": lambda model: model.evaluate(samples(4), presharded="yes"),
    "verbose is 0": lambda model: model.fit(samples(4), verbose="auto"),
    "holds no parameter": lambda model: (setattr(model, "network", mlp(6, 3)), model.fit(samples(4))),
    "a name of its own": lambda model: model.prepare(metrics=[Census(), Census()]),
    "CrossEntropyLoss()": lambda model: model.prepare(loss=nn.CrossEntropyLoss),
    "has no use_pure_fp16": lambda model: model.prepare(amp_configs={"use_pure_fp16": True}),
    "needs the shapes": lambda model: model.summary(),
    "names a folder": lambda model: model.save("runs/"),
    "InputSpec": lambda model: ol.Model(model.network, [InputSpec([None, 6]), 3]),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_calls(message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        BAD_CALLS[message](prepared())


@pytest.mark.filterwarnings("error")
def test_arguments_that_no_data_can_follow_are_told():
    loader = ol.io.DataLoader(samples(8), batch_size=4)
    for batches in (loader, list(loader)):
        prepared().fit(batches, batch_size=4, verbose=0)
        with pytest.warns(UserWarning, match="so batch_size and drop_last will not change"):
            prepared().fit(batches, batch_size=2, drop_last=True, verbose=0)
    prepared().fit(loader, samples(4), batch_size=2, verbose=0)
    with pytest.warns(UserWarning, match="test_data is a DataLoader, .* so num_workers will"):
        prepared().predict(loader, num_workers=2, verbose=0)


def test_a_path_that_cannot_be_written_is_refused_before_the_first_step(tmp_path):
    (file := tmp_path / "file").touch()
    for options in [
        {"checkpoint_dir": file},
        {"checkpoint_dir": file / "run"},
        {"save_dir": file / "run"},
        {"callbacks": [callbacks.CSVLogger(file / "log.csv")]},
        {"callbacks": [callbacks.CSVLogger(tmp_path)]},
    ]:
        options["callbacks"] = [Mishap(1, crash), *options.get("callbacks", [])]
        with pytest.raises(OSError, match=r"Choose another|is a folder"):
            prepared().fit(samples(4), verbose=0, **options)


def test_a_plateau_schedule_without_evaluations_is_told():
    with pytest.warns(UserWarning, match="ReduceOnPlateau does nothing without eval_data"):
        prepared(rate=ol.optimizer.lr.ReduceOnPlateau(0.1)).fit(samples(2), verbose=0)


def test_save_dir_is_served_beside_a_callback_for_another_folder(tmp_path):
    saver = callbacks.ModelCheckpoint(1, tmp_path / "a")
    prepared().fit(samples(2), verbose=0, save_dir=tmp_path / "b", callbacks=saver)
    assert sorted(os.listdir(tmp_path / "a")) == sorted(os.listdir(tmp_path / "b")) != []


@pytest.mark.parametrize("replicas", [None, 2])
def test_an_interrupted_fit_leaves_no_gradients_to_the_next(replicas):
    model, fresh = prepared(), prepared()
    with pytest.raises(Crash):
        model.fit(samples(8), verbose=0, accumulate_grad_batches=3, callbacks=Mishap(2, crash), replicas=replicas)
    for each in (model, fresh):
        each.fit(samples(8), verbose=0, replicas=replicas)
    assert digest(model) == digest(fresh)


def test_outputs_in_a_dict_are_stacked_by_key():
    class Heads(nn.Layer):
        def forward(self, x):
            return {"twice": 2 * x, "pair": [x, x.sum(1)]}

    x = samples(5).tensors[0]
    (outputs,) = ol.Model(Heads()).predict(samples(5), 2, stack_outputs=True, verbose=0)
    assert_close(outputs["twice"], 2 * x)
    assert_close(outputs["pair"][1], x.sum(1))


# Resuming


class Decay(callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.model._optimizer._learning_rate.step()
        self.noise = ol.rand([1])


DATA = {
    "dataset": lambda: Noisy(19),
    "loader": lambda: ol.io.DataLoader(Noisy(19), batch_size=4, shuffle=True),
    "stream": lambda: Stream(Noisy(19)),
    "list": lambda: list(ol.io.DataLoader(samples(19), batch_size=4)),
}


def resumable(folder, *more, data="dataset", epochs=3, **options):
    schedule, log = ol.optimizer.lr.StepDecay(0.1, 3, 0.8), Epochs()
    amp = {"init_loss_scaling": 4, "incr_every_n_steps": 2}
    model = prepared(restless_network(), schedule, [ol.metric.Accuracy(), Census()], amp_configs=amp)
    listed = [log, Decay(), callbacks.CSVLogger(folder / "log.csv"), *more]
    options |= {"callbacks": listed, "accumulate_grad_batches": 2, "checkpoint_dir": folder}
    model.fit(DATA[data](), Noisy(6), 4, epochs, verbose=0, **options)
    scale = model._learner.scaler.state_dict()["scale"].item()
    return digest(model), log.trained, log.evaluated, (folder / "log.csv").read_text(), scale


@pytest.mark.parametrize("data", DATA)
def test_sigterm_saves_and_the_run_goes_on_with_the_same_bits(data, tmp_path):
    unbroken, handler = resumable(tmp_path / "unbroken", data=data), signal.getsignal(signal.SIGTERM)
    # In an accumulation, at an epoch's last step, in an evaluation, and between two epochs.
    for stop in [Mishap(3), Mishap(2), Mishap(2, hook="on_eval_batch_end"), Mishap(2, hook="on_eval_end"), Mishap(1)]:
        with pytest.raises(SystemExit, match="143"):
            resumable(tmp_path, stop, data=data)
    assert resumable(tmp_path, data=data) == unbroken
    assert resumable(tmp_path, Mishap(1, crash), data=data) == unbroken
    assert signal.getsignal(signal.SIGTERM) == handler
    assert [row["epoch"] for row in csv.DictReader(unbroken[3].splitlines())] == ["0", "1", "2"]


def test_workers_resume_with_their_random_numbers(tmp_path):
    with pytest.raises(SystemExit):
        resumable(tmp_path, Mishap(3), epochs=1, num_workers=1)
    assert resumable(tmp_path, epochs=1, num_workers=1) == resumable(tmp_path / "unbroken", epochs=1, num_workers=1)


def test_a_crash_loses_only_what_followed_the_last_save(tmp_path):
    unbroken = resumable(tmp_path / "unbroken")
    for frequency, saved in [(None, 10), (4, 12), (7, 7)]:
        folder = tmp_path / str(frequency)
        with pytest.raises(Crash):
            resumable(folder, Mishap(14, crash), checkpoint_freq=frequency)
        assert max(folder.glob("step-*")).name == f"step-{saved:09}"
        assert resumable(folder, checkpoint_freq=frequency) == unbroken


def test_a_long_epoch_is_saved_by_the_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(_saving, "_USUAL_SECONDS", 0)
    with pytest.raises(Crash):
        resumable(tmp_path, Mishap(3, crash))
    assert (tmp_path / "step-000000001").is_dir()


@pytest.mark.parametrize("shorter, longer", [({"epochs": 1}, {}), ({"num_iters": 7}, {"num_iters": 12})])
def test_a_finished_run_can_be_lengthened(shorter, longer, tmp_path):
    assert resumable(tmp_path, **shorter) == resumable(tmp_path, Mishap(1, crash), **shorter)
    assert resumable(tmp_path, **longer) == resumable(tmp_path / "unbroken", **longer)


def test_patience_is_resumed_and_a_stopped_run_stays_stopped(tmp_path):
    def run(*more):
        stopper = callbacks.EarlyStopping("seen", patience=3, verbose=0)
        return len(resumable(tmp_path, stopper, *more, epochs=9)[1])

    with pytest.raises(Crash):
        run(Mishap(12, crash))
    assert run() == run(Mishap(1, crash)) == 4


def test_another_runs_folder_is_refused_with_a_cure_that_fit_has(tmp_path):
    prepared().fit(samples(4), verbose=0, replicas=2, checkpoint_dir=tmp_path / "fit")
    with ol.distributed.Checkpointer(tmp_path / "loop", model=mlp(6, 5, 3)) as keeper:
        keeper.save(1)
    for model, replicas, name, cause in [
        (prepared(), 4, "fit", "with 2 replicas"),
        (prepared(amp_configs="O1"), 2, "fit", "without amp_configs"),
        (prepared(), 2, "loop", "not made by Model.fit"),
    ]:
        with pytest.raises(ValueError, match=f"{cause}.* a new checkpoint_dir") as caught:
            model.fit(samples(4), verbose=0, replicas=replicas, checkpoint_dir=tmp_path / name)
        assert "strict" not in str(caught.value)


def test_state_that_could_not_be_restored_is_refused_at_the_start(tmp_path):
    half = {"state_dict": lambda _: {"best": 1}}
    callback, metric = type("Half", (callbacks.Callback,), half)(), type("Half", (Census,), half)()
    for model, listed in [(prepared(), [callback]), (prepared(metrics=metric), [])]:
        with pytest.raises(TypeError, match="Half has state_dict but no set_state_dict"):
            model.fit(samples(2), verbose=0, callbacks=listed, checkpoint_dir=tmp_path)


def test_an_epoch_of_other_data_starts_again(tmp_path):
    prepared(metrics=Census()).fit(samples(8), batch_size=2, num_iters=2, verbose=0, checkpoint_dir=tmp_path)
    steps = Mishap(0)
    with pytest.warns(UserWarning, match="had 8 samples .* starts again"):
        prepared(metrics=Census()).fit(samples(12), None, 2, verbose=0, callbacks=steps, checkpoint_dir=tmp_path)
    assert -steps.left == 6


# TensorBoard


def events_in(folder):
    from tensorboardX.proto.event_pb2 import Event

    for path in sorted(folder.iterdir()):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack_from("<Q", data)
            yield Event.FromString(data[12 : 12 + length])
            data = data[length + 16 :]


def test_tensorboard_shows_each_point_of_a_resumed_run_once(tmp_path):
    pytest.importorskip("tensorboardX")
    with pytest.raises(Crash):
        resumable(tmp_path, callbacks.TensorBoard(tmp_path / "events", 2), Mishap(10, crash))
    _, trained, evaluated, *_ = resumable(tmp_path, callbacks.TensorBoard(tmp_path / "events", 2))
    points = []
    for event in events_in(tmp_path / "events"):
        if event.HasField("session_log"):
            points = [point for point in points if point[1] < event.step]
        points += [(value.tag, event.step, value.simple_value) for value in event.summary.value]
    series = {tag: [point[1:] for point in points if point[0] == tag] for tag, *_ in points}
    assert [step for step, _ in series["train/lr"]] == list(range(2, 16, 2))
    assert_close(series["epoch/loss"], [(5 * k + 5, logs["mean_loss"][0]) for k, logs in enumerate(trained)])
    assert_close(series["eval/acc"], [(5 * k + 5, logs["acc"]) for k, logs in enumerate(evaluated)])


def test_tensorboard_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ModuleNotFoundError, match=r"oarlock\[tensorboard\]"):
        callbacks.TensorBoard(os.devnull)
