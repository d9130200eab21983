"""Layers, their containers, and gradient clipping."""

from .._import_paths import add_paths as _add_paths
from . import _sequence, _spatial, functional, initializer, utils
from ._activations import (
    CELU,
    ELU,
    GELU,
    GLU,
    SELU,
    Hardshrink,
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
    Softshrink,
    Softsign,
    Swish,
    Tanh,
    Tanhshrink,
    ThresholdedReLU,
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
    "Hardshrink",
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
    "Softshrink",
    "Softsign",
    "Swish",
    "Tanh",
    "Tanhshrink",
    "ThresholdedReLU",
    "TripletMarginLoss",
    "Unflatten",
    "functional",
    "initializer",
    "utils",
]
__all__ += _sequence.__all__ + _spatial.__all__

_add_paths(
    __name__,
    {
        "clip": "_clip",
        "loss": "_losses",
        "layer": "_activations _containers _layer _linear _losses _sequence _spatial _stateless",
        "layer.activation": "_activations",
        "layer.common": "_linear CosineSimilarity Dropout Dropout2D Dropout3D Flatten Identity Unflatten Pad1D Pad2D "
        "Pad3D ZeroPad2D Unfold Upsample UpsamplingBilinear2D UpsamplingNearest2D",
        "layer.container": "_containers",
        "layer.conv": "_spatial.convolutions",
        "layer.distance": "PairwiseDistance",
        "layer.layers": "Layer",
        "layer.loss": "_losses",
        "layer.norm": "_spatial.normalization _spatial.sync_batch_norm",
        "layer.pooling": "_spatial.pooling",
        "layer.rnn": "_sequence._cells _sequence._recurrent _sequence._unrolling",
        "layer.transformer": "_sequence._attention _sequence._blocks _sequence._transformer",
        "layer.vision": "ChannelShuffle PixelShuffle PixelUnshuffle",
    },
)
