"""Image datasets."""

from ..._import_paths import add_paths as _add_paths
from ._cifar import Cifar10, Cifar100
from ._digits import Digits
from ._folders import DatasetFolder, ImageFolder
from ._mnist import MNIST, FashionMNIST

__all__ = ["MNIST", "Cifar10", "Cifar100", "DatasetFolder", "Digits", "FashionMNIST", "ImageFolder"]

_add_paths(__name__, {"cifar": "_cifar", "folder": "_folders", "mnist": "_mnist"})
