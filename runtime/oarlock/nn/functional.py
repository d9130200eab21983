"""The functions behind the layers."""

from ..ops import attention as _attention
from ..ops import spatial as _spatial
from ..ops.activations import (
    gelu,
    glu,
    gumbel_softmax,
    log_sigmoid,
    log_softmax,
    mish,
    relu,
    relu_,
    sigmoid,
    silu,
    softmax,
    softmax_,
    softplus,
    softsign,
    swiglu,
    swish,
    tanh_,
)
from ..ops.attention import *
from ..ops.class_losses import cross_entropy, label_smooth, nll_loss, softmax_with_cross_entropy
from ..ops.distances import bilinear, cosine_similarity, normalize, pairwise_distance
from ..ops.dropout import dropout, dropout2d, dropout3d
from ..ops.elementwise import tanh
from ..ops.embedding import embedding, one_hot
from ..ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cosine_embedding_loss,
    kl_div,
    l1_loss,
    margin_ranking_loss,
    mse_loss,
    sigmoid_focal_loss,
    smooth_l1_loss,
    square_error_cost,
    triplet_margin_loss,
)
from ..ops.products import linear
from ..ops.rectifiers import (
    celu,
    elu,
    elu_,
    hardsigmoid,
    hardswish,
    hardtanh,
    hardtanh_,
    leaky_relu,
    leaky_relu_,
    prelu,
    relu6,
    selu,
)
from ..ops.spatial import *

logsigmoid = log_sigmoid

__all__ = [
    "bilinear",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "celu",
    "cosine_embedding_loss",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout2d",
    "dropout3d",
    "elu",
    "elu_",
    "embedding",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "kl_div",
    "l1_loss",
    "label_smooth",
    "leaky_relu",
    "leaky_relu_",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "logsigmoid",
    "margin_ranking_loss",
    "mish",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "pairwise_distance",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "selu",
    "sigmoid",
    "sigmoid_focal_loss",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softmax_",
    "softmax_with_cross_entropy",
    "softplus",
    "softsign",
    "square_error_cost",
    "swiglu",
    "swish",
    "tanh",
    "tanh_",
    "triplet_margin_loss",
]
__all__ += _attention.__all__ + _spatial.__all__
