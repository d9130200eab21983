"""Layers, their containers, and gradient clipping."""

from . import _sequence, _spatial, functional, initializer
from ._clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from ._containers import LayerDict, LayerList, ParameterDict, ParameterList, Sequential
from ._layer import Layer
from ._linear import Linear
from ._sequence import *
from ._spatial import *
from ._stateless import (
    ELU,
    GELU,
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    Dropout,
    Flatten,
    Identity,
    L1Loss,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    MSELoss,
    NLLLoss,
    ReLU,
    ReLU6,
    Sigmoid,
    Silu,
    SmoothL1Loss,
    Softmax,
    Softplus,
    Tanh,
)

__all__ = [
    "ELU",
    "GELU",
    "BCELoss",
    "BCEWithLogitsLoss",
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "CrossEntropyLoss",
    "Dropout",
    "Flatten",
    "Identity",
    "L1Loss",
    "Layer",
    "LayerDict",
    "LayerList",
    "LeakyReLU",
    "Linear",
    "LogSigmoid",
    "LogSoftmax",
    "MSELoss",
    "NLLLoss",
    "ParameterDict",
    "ParameterList",
    "ReLU",
    "ReLU6",
    "Sequential",
    "Sigmoid",
    "Silu",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Tanh",
    "functional",
    "initializer",
]
__all__ += _sequence.__all__ + _spatial.__all__
