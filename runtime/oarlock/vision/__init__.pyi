# Written by `make reference`, for type checkers. Do not edit.
from oarlock.vision import datasets, models, ops, transforms
from oarlock.vision.datasets._cifar import Cifar10, Cifar100
from oarlock.vision.datasets._digits import Digits
from oarlock.vision.datasets._folders import DatasetFolder, ImageFolder
from oarlock.vision.datasets._images import get_image_backend, image_load, set_image_backend
from oarlock.vision.datasets._mnist import FashionMNIST, MNIST
from oarlock.vision.models.lenet import LeNet
from oarlock.vision.models.resnet import (
    BasicBlock, BottleneckBlock, ResNet, resnet101, resnet152, resnet18, resnet34, resnet50, resnext101_32x4d,
    resnext101_64x4d, resnext152_32x4d, resnext152_64x4d, resnext50_32x4d, resnext50_64x4d, wide_resnet101_2,
    wide_resnet50_2,
)
from oarlock.vision.transforms._base import BaseTransform, Compose
from oarlock.vision.transforms._fixed import CenterCrop, Grayscale, Normalize, Pad, Resize, ToTensor, Transpose
from oarlock.vision.transforms._random import (
    BrightnessTransform, ColorJitter, ContrastTransform, HueTransform, RandomCrop, RandomErasing, RandomHorizontalFlip,
    RandomResizedCrop, RandomRotation, RandomVerticalFlip, SaturationTransform,
)
from oarlock.vision.transforms.functional import (
    adjust_brightness, adjust_contrast, adjust_hue, adjust_saturation, center_crop, crop, erase, hflip, normalize, pad,
    resize, rotate, to_grayscale, to_tensor, vflip,
)

__all__ = [
    "BaseTransform", "BasicBlock", "BottleneckBlock", "BrightnessTransform", "CenterCrop", "Cifar10", "Cifar100",
    "ColorJitter", "Compose", "ContrastTransform", "DatasetFolder", "Digits", "FashionMNIST", "Grayscale",
    "HueTransform", "ImageFolder", "LeNet", "MNIST", "Normalize", "Pad", "RandomCrop", "RandomErasing",
    "RandomHorizontalFlip", "RandomResizedCrop", "RandomRotation", "RandomVerticalFlip", "ResNet", "Resize",
    "SaturationTransform", "ToTensor", "Transpose", "adjust_brightness", "adjust_contrast", "adjust_hue",
    "adjust_saturation", "center_crop", "crop", "datasets", "erase", "get_image_backend", "hflip", "image_load",
    "models", "normalize", "ops", "pad", "resize", "resnet101", "resnet152", "resnet18", "resnet34", "resnet50",
    "resnext101_32x4d", "resnext101_64x4d", "resnext152_32x4d", "resnext152_64x4d", "resnext50_32x4d",
    "resnext50_64x4d", "rotate", "set_image_backend", "to_grayscale", "to_tensor", "transforms", "vflip",
    "wide_resnet101_2", "wide_resnet50_2",
]
