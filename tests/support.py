"""Helpers that several test files share."""

import contextlib
import itertools
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import oarlock as ol
from oarlock import nn
from oarlock.core.mode import kernels
from oarlock_launch import mpiexec

ROOT = Path(__file__).resolve().parent.parent
LAUNCH = str(Path(sys.executable).with_name("launch"))
# `make test` samples the matrices of jobs, and `make test-all` runs them whole.
IS_EXHAUSTIVE = os.environ.get("TESTS") == "all"
PRELUDE = """
import os, signal, sys, time
import numpy as np
import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn
rank = dist.get_rank()
"""


def run(*command, timeout=90, env=None, shows_compiling=False, **options):
    """Run a command to its end, which must come before the deadline.

    Whether it says that it is compiling depends on the tests before it, so that line is dropped unless asked for.
    """
    job = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | (env or {}),
        **options,
    )
    if not shows_compiling:
        job.stderr = re.sub(r".*oarlock: compiling kernels.*\n", "", job.stderr)
    return job


def plain_starter(*hosts):
    """mpiexec for so many ranks on each host. The hosts are all this machine, and talk by TCP."""
    starter = mpiexec.local_starter(mpiexec.find(), sum(hosts))
    if len(hosts) > 1:
        starter[starter.index("-hosts") + 1] = ",".join(f"host{k}:{ranks}" for k, ranks in enumerate(hosts))
    return starter


def run_rank_tests(ranks, transport, options=(), env=None):
    """tests/ranks, with pytest-mpi under plain mpiexec. The first rank to fail ends the job.

    `ranks` is a number, or one for each host.
    """
    hosts = ranks if isinstance(ranks, tuple) else (ranks,)
    ranks, starter = sum(hosts), plain_starter(*hosts)
    command = ["-m", "mpi4py", "-m", "pytest", "-xq", "--with-mpi", "-p", "no:cacheprovider", *options, "tests/ranks"]
    settings = mpiexec.environment(ranks, None) | {"OARLOCK_TRANSPORT": transport, "OARLOCK_TIMEOUT": "120"}
    job = run(*starter, sys.executable, *command, env=settings | (env or {}), cwd=ROOT, timeout=280)
    assert job.returncode == 0, job.stdout[-8000:] + job.stderr[-2000:]
    assert len(re.findall(r"\d\d+ passed", job.stdout)) == ranks


def write_script(folder, body, prelude=PRELUDE):
    path = folder / "train.py"
    path.write_text(prelude + textwrap.dedent(body))
    return path


def leaf(values, dtype="float32"):
    return ol.to_tensor(np.asarray(values, dtype), stop_gradient=False)


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def mlp(*widths, seed=0):
    ol.seed(seed)
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@contextlib.contextmanager
def reference_kernels():
    outer, kernels.enabled = kernels.enabled, False
    try:
        yield
    finally:
        kernels.enabled = outer


@contextlib.contextmanager
def default_dtype(dtype):
    ol.set_default_dtype(dtype)
    try:
        yield
    finally:
        ol.set_default_dtype("float32")


@contextlib.contextmanager
def default_place(place):
    outer = ol.get_device()
    ol.set_device(place)
    try:
        yield
    finally:
        ol.set_device(outer)


class Rerun(ol.autograd.PyLayer):
    """Checkpointing as users write it: the layer's parameters are hidden until a nested pass reaches them."""

    @staticmethod
    def forward(ctx, layer, x):
        ctx.layer, ctx.x = layer, x.detach()
        return layer(x)

    @staticmethod
    def backward(ctx, dy):
        ctx.x.stop_gradient = False
        with ol.enable_grad():
            ctx.layer(ctx.x).backward(dy)
        return ctx.x.grad


@contextlib.contextmanager
def recording(startup=None):
    """Static mode, in a new Program."""
    ol.enable_static()
    try:
        with ol.static.program_guard(program := ol.static.Program(), startup or ol.static.Program()):
            yield program
    finally:
        ol.disable_static()
