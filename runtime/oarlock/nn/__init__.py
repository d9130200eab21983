"""Layers, their containers, and gradient clipping."""

from . import _sequence, _spatial, functional, initializer
from ._activations import (
    CELU,
    ELU,
    GELU,
    GLU,
    SELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    Silu,
    Softmax,
    Softplus,
    Softsign,
    Swish,
    Tanh,
)
from ._clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from ._containers import LayerDict, LayerList, ParameterDict, ParameterList, Sequential
from ._layer import Layer
from ._linear import Bilinear, Embedding, Linear
from ._losses import (
    BCELoss,
    BCEWithLogitsLoss,
    CosineEmbeddingLoss,
    CrossEntropyLoss,
    KLDivLoss,
    L1Loss,
    MarginRankingLoss,
    MSELoss,
    NLLLoss,
    SmoothL1Loss,
    TripletMarginLoss,
)
from ._parameter import Parameter
from ._sequence import *
from ._spatial import *
from ._stateless import CosineSimilarity, Dropout, Dropout2D, Dropout3D, Flatten, Identity, PairwiseDistance, Unflatten

# Paddle's second names.
HuberLoss, SiLU = SmoothL1Loss, Silu
Module, ModuleDict, ModuleList = Layer, LayerDict, LayerList

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "BCELoss",
    "BCEWithLogitsLoss",
    "Bilinear",
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "CosineEmbeddingLoss",
    "CosineSimilarity",
    "CrossEntropyLoss",
    "Dropout",
    "Dropout2D",
    "Dropout3D",
    "Embedding",
    "Flatten",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "HuberLoss",
    "Identity",
    "KLDivLoss",
    "L1Loss",
    "Layer",
    "LayerDict",
    "LayerList",
    "LeakyReLU",
    "Linear",
    "LogSigmoid",
    "LogSoftmax",
    "MSELoss",
    "MarginRankingLoss",
    "Mish",
    "Module",
    "ModuleDict",
    "ModuleList",
    "NLLLoss",
    "PReLU",
    "PairwiseDistance",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "ReLU",
    "ReLU6",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Silu",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Softsign",
    "Swish",
    "Tanh",
    "TripletMarginLoss",
    "Unflatten",
    "functional",
    "initializer",
]
__all__ += _sequence.__all__ + _spatial.__all__
