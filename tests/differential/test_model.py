"""Model and its callbacks."""

import os

import numpy as np
import pytest

from .support import fill, integers, normal

pytestmark = pytest.mark.filterwarnings("ignore")


def dataset(fw, size, seed=0):
    x, y = normal(size, 6, seed=seed), integers(0, 3, size, 1, seed=seed)

    class Rows(fw.io.Dataset):
        def __getitem__(self, index):
            return x[index], y[index]

        def __len__(self):
            return size

    return Rows()


def prepared(fw, rate=0.1, metrics=True, inputs=None):
    network = fill(fw.nn.Sequential(fw.nn.Linear(6, 5), fw.nn.Tanh(), fw.nn.Linear(5, 3)))
    model = fw.Model(network, inputs)
    optimizer = fw.optimizer.Momentum(rate, parameters=model.parameters())
    model.prepare(optimizer, fw.nn.CrossEntropyLoss(), fw.metric.Accuracy((1, 2)) if metrics else None)
    return model


def diary(fw, entries):
    """Paddle hands one dict from hook to hook, so only what a step has just written into it is compared."""

    def hook(name):
        def note(self, *arguments):
            *position, logs = arguments
            is_fresh = name.endswith(("batch_end", "epoch_end", "eval_begin", "predict_begin"))
            keys = ("step", "batch_size") if name == "on_predict_batch_end" else sorted(logs or ())
            entries.append([name, *position, {key: logs[key] for key in keys if is_fresh and key != "mean_loss"}])

        return note

    hooks = {name: hook(name) for name in vars(fw.callbacks.Callback) if name.startswith("on_")}
    return type("Diary", (fw.callbacks.Callback,), hooks)()


FITS = {
    "shuffled": {"epochs": 2},
    "in order": {"shuffle": False, "drop_last": True},
    "accumulated": {"epochs": 2, "accumulate_grad_batches": 2},
    "a number of steps": {"num_iters": 4},
}


@pytest.mark.parametrize("case", FITS)
def test_fit(compare, case):
    def run(fw):
        schedule, entries = fw.optimizer.lr.StepDecay(0.1, 2, 0.5), []
        model, callback = prepared(fw, schedule), diary(fw, entries)
        result = model.fit(dataset(fw, 11), batch_size=4, verbose=0, callbacks=callback, **FITS[case])
        params = {key: callback.params[key] for key in ("batch_size", "epochs", "steps", "verbose", "metrics")}
        return result, entries, params, model.parameters(), schedule.last_epoch

    compare(run, grad=False)


def test_fit_with_evaluation_and_files(compare, tmp_path):
    def run(fw):
        schedule, entries, folder = fw.optimizer.lr.StepDecay(0.1, 1, 0.5), [], str(tmp_path / fw.__name__)
        model = prepared(fw, schedule)
        callbacks = [diary(fw, entries), fw.callbacks.LRScheduler(False, True), fw.callbacks.EarlyStopping(patience=9)]
        model.fit(dataset(fw, 8), dataset(fw, 5, 1), [4, 3], 3, 2, 1, folder, 2, 0, callbacks=callbacks)
        again = prepared(fw, fw.optimizer.lr.StepDecay(0.1, 1, 0.5))
        again.load(f"{folder}/2.pdparams", reset_optimizer=True)
        return entries, sorted(os.listdir(folder)), again.parameters(), schedule.last_epoch

    compare(run, grad=False)


@pytest.mark.parametrize("metrics", [True, False])
def test_single_batches(compare, metrics):
    def run(fw):
        model, x, y = prepared(fw, metrics=metrics), normal(4, 6), integers(0, 3, 4, 1)
        results = [model.train_batch([x], [y], update=False), model.train_batch(fw.to_tensor(x), [y])]
        return results, model.eval_batch([x], [y]), model.mode, model.predict_batch([x]), model.mode

    compare(run, grad=False)


def test_evaluate_predict_and_summary(compare):
    def run(fw):
        entries = []
        model, data = prepared(fw, inputs=[fw.static.InputSpec([None, 6], "float32", "x")]), dataset(fw, 7)
        scores = model.evaluate(data, 7, verbose=0, callbacks=diary(fw, entries))
        batches = model.predict(data, 3, verbose=0, callbacks=diary(fw, entries))
        stacked = model.predict(data, 3, stack_outputs=True, verbose=0)
        return scores, batches, [type(each).__name__ for each in batches], stacked, entries, model.summary()

    compare(run, grad=False)


@pytest.mark.parametrize("monitor", ["loss", "acc"])
def test_decisions(compare, monitor):
    def run(fw):
        model, states = prepared(fw), []
        stopper = fw.callbacks.EarlyStopping(monitor, patience=3, verbose=0, min_delta=0.02, baseline=0.5)
        reducer = fw.callbacks.ReduceLROnPlateau(monitor, 0.5, 2, 0, min_delta=0.02, cooldown=2, min_lr=0.02)
        for callback in (stopper, reducer):
            callback.set_model(model)
            callback.on_train_begin()
        for score in [0.5, 0.4, 0.6, 0.39, 0.3, 0.61, *[0.45] * 12]:
            for callback in (stopper, reducer):
                callback.on_eval_end({"loss": [score], "acc": score})
            states.append([model.stop_training, np.float64(model._optimizer.get_lr()), float(stopper.best_value)])
        return states

    compare(run, grad=False)
