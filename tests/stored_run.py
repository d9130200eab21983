"""The run that stored/0.1-run was saved from, on two ranks after step 7. That folder is never written again."""

import random
from pathlib import Path

import numpy as np

import oarlock as ol

from .checkpoint_support import Holder

STORED = Path(__file__).parent / "stored" / "0.1-run"

expected = {
    "extra": {1: (np.float32(0.1), 2**70, float("inf")), "names": {"a"}, "array": np.arange(3), "raw": b"\1"},
    "weight": [[-0.055295877158641815], [-0.32520782947540283]],
    "optimizer": [
        [[-0.07144743204116821], [-0.15788158774375916]],
        [[0.0011068439343944192], [0.0017529648030176759]],
        [0.4304671287536621],
        [0.9920280575752258],
        {"last_epoch": 7, "last_lr": 0.0625},
    ],
    "draws": [[0.771320643266746, 0.9056396761745207], [0.1802696888767692, 0.16494947983319797]],
    "rest on two ranks": [
        [[[7, 1], [849, 530]], [[0, 18], [242, 52]], [[8, 12], [631, 498]]],
        [[[13, 0], [687, 950]], [[9, 15], [949, 594]], [[11, 5], [845, 566]]],
    ],
    "rest on one rank": [7, 1, 13, 0, 18, 9, 15, 8, 12, 11, 5],
}


class Noisy(ol.io.Dataset):
    def __len__(self):
        return 19

    def __getitem__(self, index):
        return index, random.randrange(1000)


def stored_run():
    data, model = Noisy(), ol.nn.Linear(2, 1, bias_attr=False)
    sampler = ol.io.DistributedBatchSampler(data, 2, shuffle=True)
    return {
        "model": model,
        "optimizer": ol.optimizer.Adam(ol.optimizer.lr.StepDecay(0.5, 2, 0.5), parameters=model.parameters()),
        "scaler": ol.amp.GradScaler(),
        "loader": ol.io.DataLoader(data, batch_sampler=sampler, num_workers=1),
        "extra": Holder(),
    }
