"""The second paths by which Paddle's model code imports public names."""

import importlib
import sys

import pytest

import oarlock as ol

from .support import run

PATHS = [
    ("base.param_attr", "", "ParamAttr"),
    ("framework", "", "ParamAttr"),
    ("tensor", "", "matmul"),
    ("nn.loss", "nn", "CrossEntropyLoss"),
    ("nn.clip", "nn", "ClipGradByNorm"),
    ("nn.layer", "nn", "Layer"),
    ("nn.layer.norm", "nn", "BatchNorm2D"),
    ("nn.layer.conv", "nn", "Conv2D"),
    ("nn.layer.transformer", "nn", "MultiHeadAttention"),
    ("optimizer.optimizer", "optimizer", "Optimizer"),
    ("optimizer.adamw", "optimizer", "AdamW"),
    ("io.dataloader.collate", "io", "default_collate_fn"),
    ("metric.metrics", "metric", "Accuracy"),
    ("vision.datasets.mnist", "vision.datasets", "MNIST"),
    ("vision.datasets.folder", "vision.datasets", "DatasetFolder"),
]


@pytest.mark.parametrize("path, home, name", PATHS)
def test_a_second_path_holds_only_public_names(path, home, name):
    module, public = importlib.import_module(f"oarlock.{path}"), importlib.import_module(f"oarlock.{home}".rstrip("."))
    assert name in module.__all__ and set(module.__all__) <= set(public.__all__)
    assert all(getattr(module, each) is getattr(public, each) for each in module.__all__)


def test_each_works_as_a_first_import():
    script = "; ".join(f"from oarlock.{path} import {name}" for path, _, name in reversed(PATHS))
    assert run(sys.executable, "-c", script).returncode == 0


def test_vision_has_the_names_of_its_parts():
    from oarlock.vision import MNIST, Compose, LeNet, datasets, models, transforms

    assert (LeNet, MNIST, Compose) == (models.LeNet, datasets.MNIST, transforms.Compose)
    assert ol.vision.transforms.__name__ == "oarlock.vision.transforms"
