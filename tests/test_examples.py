"""The ResNet and the Slurm script, and what all examples share. test_getting_started.py runs the digits."""

import gzip
import os
import pickle
import re
import signal
import sys

import numpy as np
import pytest

from oarlock.vision.datasets import Digits

from .examples_support import EXAMPLES, early_exit, example, module
from .image_files import archive, idx
from .support import LAUNCH, run, write_script

# Each notes its words. srun then runs what follows its three options, on TASKS ranks.
STAND_INS = {
    "srun": 'shift 3; [ -z "$TASKS" ] || { shift 2; set -- "$LAUNCH" --nproc "$TASKS" "$@"; }; exec "$@"',
    "scontrol": "",
}
# The ResNet, with Slurm's warning in the middle of an epoch.
WARNED = f"""
import itertools, runpy
steps, step = itertools.count(), ol.optimizer.lr.PolynomialDecay.step
def step_and_warn(schedule):
    step(schedule)
    if next(steps) == 30:
        os.kill(os.getpid(), signal.SIGUSR1)
ol.optimizer.lr.PolynomialDecay.step = step_and_warn
sys.path.insert(0, {str(EXAMPLES)!r})
runpy.run_module("resnet", run_name="__main__")
"""


def digits(mode):
    data = Digits(mode)
    return (data.images * 255).astype(np.uint8).reshape(-1, 8, 8), data.labels.astype(np.uint8)


@pytest.fixture
def mnist(tmp_path):
    """The digits in MNIST's files: two as they are published, and two as some mirrors unpack them."""
    for kind, train, test in zip(["images-idx3", "labels-idx1"], digits("train"), digits("test")):
        (tmp_path / f"train-{kind}-ubyte.gz").write_bytes(gzip.compress(idx(train)))
        (tmp_path / f"t10k-{kind.replace('-', '.')}-ubyte").write_bytes(idx(test))
    return tmp_path


def cifar(folder, rows):
    members = {}
    for name, mode in ("data_batch_1", "train"), ("test_batch", "test"):
        images, labels = (array[:rows] for array in digits(mode))
        data = np.kron(images[:, None], np.ones((3, 4, 4), np.uint8)).reshape(rows, 3072)
        members[name] = pickle.dumps({b"data": data, b"labels": labels.tolist()}, 2)
    return archive(folder / "cifar-10-python.tar.gz", members)


def accuracy(job, images):
    assert job.returncode == 0, job.stderr
    return float(re.search(rf"test accuracy ([\d.]+)% on {images} images", job.stdout)[1])


def sbatch(folder, *words, **settings):
    """The job, and the commands that it gave Slurm."""
    for name, body in STAND_INS.items():
        (folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >> calls\n{body}\n')
        (folder / name).chmod(0o755)
    (folder / "calls").write_text("")
    slurm = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "4", "SLURM_MPI_TYPE": ""}
    programs = {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHON": sys.executable, "LAUNCH": LAUNCH}
    job = run("sh", EXAMPLES / "train.sbatch", *words, env=slurm | programs | settings, cwd=folder)
    return job, (folder / "calls").read_text().splitlines()


def newest_weights(folder):
    return (max(folder.glob("step-*")) / "model.safetensors").read_bytes()


def test_the_resnet_that_slurm_stops_on_two_ranks_goes_on_alone_to_the_bits_of_an_unbroken_run(mnist):
    options, one_thread = ["--data", mnist, "--replicas", 2, "--batch-size", 32], {"OMP_NUM_THREADS": "1"}
    unbroken = example("resnet.py", *options, "--checkpoint-dir", mnist / "unbroken", env=one_thread)
    assert accuracy(unbroken, 359) >= 95

    options += ["--checkpoint-dir", folder := mnist / "two words"]
    stopped, calls = sbatch(mnist, write_script(mnist, WARNED), *options, TASKS="2", **one_thread)
    assert stopped.returncode == 0 and calls[1:] == ["scontrol requeue 7"], stopped.stderr
    assert newest_weights(folder) != newest_weights(mnist / "unbroken")

    resumed, calls = sbatch(mnist, EXAMPLES / "resnet.py", *options, **one_thread)
    assert accuracy(resumed, 359) == accuracy(unbroken, 359) and len(calls) == 1
    assert "Epoch 1/2" in unbroken.stdout and "Epoch 1/2" not in resumed.stdout
    assert newest_weights(folder) == newest_weights(mnist / "unbroken")


def test_the_resnet_trains_on_cifars_archive(tmp_path):
    job = example("resnet.py", "cifar10", "--data", cifar(tmp_path, 33), "--batch-size", 8, "--epochs", 1, ranks=2)
    assert 0 <= accuracy(job, 33) <= 100 and job.stderr == ""


def test_cifars_folder_will_do_and_its_test_images_are_not_augmented(tmp_path):
    cifar(tmp_path, 2)
    image, label = module("resnet").load("cifar10", tmp_path, "test")[1]
    np.testing.assert_allclose(np.asarray(image)[2, ::4, ::4], Digits("test").images[1].reshape(8, 8), atol=1 / 255)
    assert label == Digits("test").labels[1]


def test_three_blocks_make_resnet_20():
    assert (
        sum(parameter.size for parameter in module("resnet").resnet(3, 3).parameters() if parameter.trainable)
        == 272_474
    )


def test_data_that_is_missing_or_cut_is_named(mnist):
    assert "There is no nowhere/train-images" in early_exit("resnet.py", "--data", "nowhere")[1]
    assert f"There is no {mnist}/cifar-10-python" in early_exit("resnet.py", "cifar10", "--data", mnist)[1]
    path = mnist / "train-labels-idx1-ubyte.gz"
    path.write_bytes(path.read_bytes()[:100])
    assert f"{path} is not a whole IDX file" in early_exit("resnet.py", "fashion-mnist", "--data", mnist)[1]
    assert f"{path} is not a whole Cifar10 archive" in early_exit("resnet.py", "cifar10", "--data", path)[1]


@pytest.mark.parametrize("status", [1, 128 + signal.SIGKILL, 128 + signal.SIGTERM])
def test_a_job_that_fails_or_is_cancelled_is_not_queued_again(tmp_path, status):
    job, calls = sbatch(tmp_path, "-c", f"exit({status})", SLURM_MPI_TYPE="pmix")
    assert job.returncode == status
    assert calls == [f"srun --mpi=pmix --kill-on-bad-exit --cpus-per-task=4 {sys.executable} -u -c exit({status})"]


def test_the_slurm_script_needs_a_script_and_sbatch(tmp_path):
    job, calls = sbatch(tmp_path)
    assert job.returncode == 2 and "usage: sbatch" in job.stderr and not calls
    job, calls = sbatch(tmp_path, "train.py", SLURM_CPUS_PER_TASK="")
    assert job.returncode and "Submit this script with sbatch" in job.stderr and not calls


@pytest.mark.parametrize("name", ["digits.py", "resnet.py", "char_gpt.py", "finetune_gpt2.py"])
def test_each_example_has_help_and_refuses_an_empty_batch(name):
    code, text = early_exit(name, "--help")
    assert code == 0 and "--batch-size" in text
    code, text = early_exit(name, "--batch-size", 0)
    assert code == 2 and "must be 1 or more" in text
