"""The GPU place. CuPy is its array library, and loads when a GPU is first asked for.

A process drives one GPU, so an array's type tells its place. The host runs ahead of the GPU, and so does not
wait for checks of values, such as of a label's range: their verdicts gather on the GPU, and are read with the
next value that the script asks for.
"""

from __future__ import annotations

import importlib
import math
import operator
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oarlock_comm import environment

from ..core.place import PLACE_OF_ARRAY_TYPE, Array, Namespace, Place

_NO_DRIVER, _NO_DEVICE = 35, 100  # CUDA's error codes. The first also means a driver that is too old.
_INSTALL = 'pip install "oarlock[cuda13]", or "oarlock[cuda12]" if nvidia-smi shows CUDA 12'


class _Session:
    """This process's use of a GPU."""

    def __init__(self, place: CUDAPlace, cupy: Namespace) -> None:
        self.place, self.cupy, self.process = place, cupy, os.getpid()
        self.device = cupy.cuda.Device(place._id)
        self.device.use()
        self.kernels: Mapping[str, Callable[..., Any]] = importlib.import_module("..kernels.gpu", __package__).KERNELS
        # For each complaint, the largest value that has deserved it, or -inf.
        self.verdicts: dict[tuple[str, type[Exception], bool], Array] = {}
        self.checks_at_once = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
        PLACE_OF_ARRAY_TYPE[cupy.ndarray] = place

    def read_verdicts(self) -> None:
        verdicts, self.verdicts = self.verdicts, {}
        for (complaint, kind, is_whole), verdict in verdicts.items():
            if (value := float(verdict.get())) != -math.inf:
                late = " An earlier op on the GPU found this. CUDA_LAUNCH_BLOCKING=1 makes that op raise it."
                raise kind(complaint.format(int(value) if is_whole else value) + late * (not self.checks_at_once))


_session: _Session | None = None


def _survey() -> tuple[int, str]:
    """How many GPUs can be used, and if none, why."""
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            return 0, f"A GPU needs CuPy, which is not installed. Run: {_INSTALL}."
        return 0, f"CuPy is installed, but does not load ({str(error).strip()}). Reinstall it: {_INSTALL}."
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DRIVER and (driver := runtime.driverGetVersion()):
            return 0, (
                f"The NVIDIA driver serves CUDA {driver // 1000}.{driver % 1000 // 10}, which is too old for this "
                f"CuPy. Update the driver, or uninstall CuPy and run: {_INSTALL}."
            )
        if error.status == _NO_DRIVER:
            return 0, "CuPy is installed, but no NVIDIA driver is. Install one; in a container, pass --gpus all."
        if error.status != _NO_DEVICE:
            return 0, f"The NVIDIA driver does not start ({error}). See whether nvidia-smi works."
        count = 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cure = "See what nvidia-smi lists" if visible is None else f"CUDA_VISIBLE_DEVICES={visible!r} may hide it"
    return count, f"CuPy and the NVIDIA driver are installed, but there is no GPU device. {cure}."


def gpu_count() -> int:
    """How many GPUs can be used. It is 0 without CuPy or a driver."""
    return _survey()[0]


def available_places() -> list[str]:
    return ["cpu", *(f"gpu:{number}" for number in range(gpu_count()))]


def gpu_in_use() -> CUDAPlace | None:
    return None if _session is None else _session.place


def own_gpu_number() -> int:
    """The GPU of this rank's position on its host. Ranks share GPUs if there are too few."""
    return environment.local_rank() % max(gpu_count(), 1)


def own_gpu() -> CUDAPlace:
    return gpu_in_use() or CUDAPlace(own_gpu_number())


class CUDAPlace(Place):
    """The memory of one NVIDIA GPU."""

    def __init__(self, device_id: int = 0) -> None:
        self._id = operator.index(device_id)
        self._device = f"gpu:{self._id}"
        self._require()

    def gpu_device_id(self) -> int:
        """The number of the GPU."""
        return self._id

    get_device_id = gpu_device_id

    def _require(self) -> None:
        if _session is not None and _session.place._id == self._id:
            return
        count, reason = _survey()
        if not 0 <= self._id < count:
            raise ValueError(
                f"There is no place {self._device!r} here. {'' if count else reason + ' '}"
                f"The places here are: {', '.join(available_places())}."
            )

    def _open(self) -> _Session:
        global _session
        if _session is None:
            self._require()
            _session = _Session(self, importlib.import_module("cupy"))
        if _session.place._id != self._id:
            raise RuntimeError(
                f"This process already uses {_session.place._device}, so it cannot also use {self._device}. "
                'Start a rank for each GPU, with launch --nproc N, and call set_device("gpu") in each.'
            )
        if _session.process != os.getpid():
            raise RuntimeError(
                "A forked process, such as a loader's worker, cannot use the GPU. Keep a dataset's samples in "
                "NumPy arrays or on the CPU, or pass num_workers=0."
            )
        if self._id:  # Each thread starts on the first GPU.
            _session.device.use()
        return _session

    @property
    def _namespace(self) -> Namespace:
        return self._open().cupy

    @property
    def _kernels(self) -> Mapping[str, Callable[..., Any]]:
        return self._open().kernels

    def _to_host(self, array: Array) -> np.ndarray:
        self._open().read_verdicts()
        return array.get()

    def _refuse(self, bad: Array, complaint: str, values: Array, kind: type[Exception]) -> None:
        session, key = self._open(), (complaint, kind, values.dtype.kind in "iu")
        if not bad.size:
            return
        xp = session.cupy
        worst = xp.where(bad, xp.maximum(values, np.finfo(np.float64).min), -math.inf).max()
        session.verdicts[key] = xp.maximum(session.verdicts[key], worst) if key in session.verdicts else worst
        if session.checks_at_once:
            session.read_verdicts()

    def _synchronize(self) -> None:
        session = self._open()
        session.device.synchronize()
        session.read_verdicts()
