# Written by `make reference`, for type checkers. Do not edit.
from numpy import dtype
from oarlock import (
    amp, autograd, base, callbacks, device, distributed, framework, io, jit, linalg, metric, nn, optimizer, regularizer,
    static, tensor, testing, utils, vision,
)
from oarlock._files._calls import load, save
from oarlock.autograd._functions import grad
from oarlock.autograd._grad_mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from oarlock.core.dtypes import finfo, get_default_dtype, iinfo, set_default_dtype
from oarlock.core.mode import disable_static, in_dynamic_mode
from oarlock.core.place import CPUPlace, get_device, set_device
from oarlock.core.printing import set_printoptions
from oarlock.core.random import get_rng_state, seed, set_rng_state
from oarlock.core.tensor import Tensor
from oarlock.device._gpu import CUDAPlace
from oarlock.device._places import (
    XPUPlace, is_compiled_with_cuda, is_compiled_with_custom_device, is_compiled_with_rocm, is_compiled_with_xpu,
)
from oarlock.distributed._data_parallel import DataParallel
from oarlock.model._model import Model
from oarlock.nn._parameter import ParamAttr, create_parameter
from oarlock.nn._summary import summary
from oarlock.ops.activations import sigmoid
from oarlock.ops.arithmetic import (
    add, add_n, div, divide, floor_divide, floor_mod, lerp, logaddexp, mod, mul, multiply, neg, negative, pow,
    remainder, scale, sub, subtract,
)
from oarlock.ops.casting import cast, clone
from oarlock.ops.contraction import einsum, tensordot
from oarlock.ops.creation import (
    arange, as_tensor, empty, empty_like, eye, from_numpy, full, full_like, is_complex, is_empty, is_floating_point,
    is_integer, is_tensor, linspace, logspace, meshgrid, numel, ones, ones_like, rank, shape, to_tensor, tolist, zeros,
    zeros_like,
)
from oarlock.ops.diagonals import diag, diag_embed, diagonal, trace, tril, triu
from oarlock.ops.dlpack import from_dlpack
from oarlock.ops.elementwise import (
    abs, ceil, erf, exp, expm1, floor, frac, log, log10, log1p, log2, logit, nan_to_num, reciprocal, round, rsqrt, sign,
    sqrt, square, tanh, trunc,
)
from oarlock.ops.extremes import clamp, clip, fmax, fmin, maximum, minimum
from oarlock.ops.filling import bernoulli_, normal_, where_
from oarlock.ops.gathering import gather_nd, index_sample, masked_select, narrow, slice, strided_slice
from oarlock.ops.idioms import Size, softmax
from oarlock.ops.in_place import assign
from oarlock.ops.indexing import gather, index_select, nonzero, take_along_axis
from oarlock.ops.joining import cat, chunk, concat, hstack, split, stack, unbind, unstack, vstack
from oarlock.ops.linear_systems import inverse
from oarlock.ops.logic import (
    bitwise_and, bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor, eq, equal, ge, greater,
    greater_equal, greater_than, gt, isfinite, isinf, isnan, le, less, less_equal, less_than, logical_and, logical_not,
    logical_or, logical_xor, lt, ne, not_equal, where,
)
from oarlock.ops.magnitudes import cdist, dist, norm
from oarlock.ops.products import addmm, bmm, dot, inner, matmul, mm, mv, outer
from oarlock.ops.random import (
    bernoulli, multinomial, normal, rand, rand_like, randint, randint_like, randn, randn_like, randperm,
    standard_normal, uniform,
)
from oarlock.ops.reductions import (
    all, allclose, amax, amin, any, argmax, argmin, equal_all, isclose, logsumexp, max, mean, min, prod, sum,
)
from oarlock.ops.repeating import flip, repeat_interleave, roll
from oarlock.ops.scans import cumprod, cumsum, diff
from oarlock.ops.scattering import (
    index_add, index_fill, index_put, masked_fill, put_along_axis, scatter, scatter_add, scatter_nd, scatter_nd_add,
)
from oarlock.ops.shapes import (
    broadcast_shape, broadcast_tensors, broadcast_to, expand, expand_as, flatten, moveaxis, permute, ravel, reshape,
    squeeze, swapaxes, t, tile, transpose, unflatten, unsqueeze,
)
from oarlock.ops.sorting import argsort, bincount, bucketize, searchsorted, sort, topk, unique
from oarlock.ops.statistics import count_nonzero, median, nanmean, nansum, std, var
from oarlock.ops.trigonometry import (
    acos, acosh, asin, asinh, atan, atan2, atanh, cos, cosh, deg2rad, rad2deg, sin, sinh, tan,
)
from oarlock.ops.views import view, view_as
from oarlock.static._program import enable_static

__version__: str
abs_ = abs
acos_ = acos
acosh_ = acosh
addmm_ = addmm
asin_ = asin
asinh_ = asinh
atan_ = atan
atanh_ = atanh
bfloat16: dtype
bitwise_and_ = bitwise_and
bitwise_left_shift_ = bitwise_left_shift
bitwise_not_ = bitwise_not
bitwise_or_ = bitwise_or
bitwise_right_shift_ = bitwise_right_shift
bitwise_xor_ = bitwise_xor
bool: dtype
cast_ = cast
cos_ = cos
cosh_ = cosh
cumprod_ = cumprod
cumsum_ = cumsum
div_ = div
divide_ = divide
equal_ = equal
erf_ = erf
expm1_ = expm1
flatten_ = flatten
float16: dtype
float32: dtype
float64: dtype
floor_divide_ = floor_divide
floor_mod_ = floor_mod
frac_ = frac
greater_equal_ = greater_equal
greater_than_ = greater_than
index_add_ = index_add
index_fill_ = index_fill
index_put_ = index_put
int16: dtype
int32: dtype
int64: dtype
int8: dtype
less_ = less
less_equal_ = less_equal
less_than_ = less_than
log10_ = log10
log1p_ = log1p
log2_ = log2
log_ = log
logical_and_ = logical_and
logical_not_ = logical_not
logical_or_ = logical_or
logical_xor_ = logical_xor
logit_ = logit
masked_fill_ = masked_fill
mod_ = mod
multiply_ = multiply
nan_to_num_ = nan_to_num
neg_ = neg
not_equal_ = not_equal
pow_ = pow
remainder_ = remainder
reshape_ = reshape
scatter_ = scatter
scatter_add_ = scatter_add
sin_ = sin
sinh_ = sinh
square_ = square
squeeze_ = squeeze
sub_ = sub
subtract_ = subtract
swapdims = transpose
t_ = t
tan_ = tan
tanh_ = tanh
transpose_ = transpose
tril_ = tril
triu_ = triu
trunc_ = trunc
uint8: dtype
unsqueeze_ = unsqueeze
__all__ = [
    "CPUPlace", "CUDAPlace", "DataParallel", "Model", "ParamAttr", "Size", "Tensor", "XPUPlace", "__version__", "abs",
    "abs_", "acos", "acos_", "acosh", "acosh_", "add", "add_n", "addmm", "addmm_", "all", "allclose", "amax", "amin",
    "amp", "any", "arange", "argmax", "argmin", "argsort", "as_tensor", "asin", "asin_", "asinh", "asinh_", "assign",
    "atan", "atan2", "atan_", "atanh", "atanh_", "autograd", "base", "bernoulli", "bernoulli_", "bfloat16", "bincount",
    "bitwise_and", "bitwise_and_", "bitwise_left_shift", "bitwise_left_shift_", "bitwise_not", "bitwise_not_",
    "bitwise_or", "bitwise_or_", "bitwise_right_shift", "bitwise_right_shift_", "bitwise_xor", "bitwise_xor_", "bmm",
    "bool", "broadcast_shape", "broadcast_tensors", "broadcast_to", "bucketize", "callbacks", "cast", "cast_", "cat",
    "cdist", "ceil", "chunk", "clamp", "clip", "clone", "concat", "cos", "cos_", "cosh", "cosh_", "count_nonzero",
    "create_parameter", "cumprod", "cumprod_", "cumsum", "cumsum_", "deg2rad", "device", "diag", "diag_embed",
    "diagonal", "diff", "disable_static", "dist", "distributed", "div", "div_", "divide", "divide_", "dot", "dtype",
    "einsum", "empty", "empty_like", "enable_grad", "enable_static", "eq", "equal", "equal_", "equal_all", "erf",
    "erf_", "exp", "expand", "expand_as", "expm1", "expm1_", "eye", "finfo", "flatten", "flatten_", "flip", "float16",
    "float32", "float64", "floor", "floor_divide", "floor_divide_", "floor_mod", "floor_mod_", "fmax", "fmin", "frac",
    "frac_", "framework", "from_dlpack", "from_numpy", "full", "full_like", "gather", "gather_nd", "ge",
    "get_default_dtype", "get_device", "get_rng_state", "grad", "greater", "greater_equal", "greater_equal_",
    "greater_than", "greater_than_", "gt", "hstack", "iinfo", "in_dynamic_mode", "index_add", "index_add_",
    "index_fill", "index_fill_", "index_put", "index_put_", "index_sample", "index_select", "inner", "int16", "int32",
    "int64", "int8", "inverse", "io", "is_compiled_with_cuda", "is_compiled_with_custom_device",
    "is_compiled_with_rocm", "is_compiled_with_xpu", "is_complex", "is_empty", "is_floating_point", "is_grad_enabled",
    "is_integer", "is_tensor", "isclose", "isfinite", "isinf", "isnan", "jit", "le", "lerp", "less", "less_",
    "less_equal", "less_equal_", "less_than", "less_than_", "linalg", "linspace", "load", "log", "log10", "log10_",
    "log1p", "log1p_", "log2", "log2_", "log_", "logaddexp", "logical_and", "logical_and_", "logical_not",
    "logical_not_", "logical_or", "logical_or_", "logical_xor", "logical_xor_", "logit", "logit_", "logspace",
    "logsumexp", "lt", "masked_fill", "masked_fill_", "masked_select", "matmul", "max", "maximum", "mean", "median",
    "meshgrid", "metric", "min", "minimum", "mm", "mod", "mod_", "moveaxis", "mul", "multinomial", "multiply",
    "multiply_", "mv", "nan_to_num", "nan_to_num_", "nanmean", "nansum", "narrow", "ne", "neg", "neg_", "negative",
    "nn", "no_grad", "nonzero", "norm", "normal", "normal_", "not_equal", "not_equal_", "numel", "ones", "ones_like",
    "optimizer", "outer", "permute", "pow", "pow_", "prod", "put_along_axis", "rad2deg", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "randperm", "rank", "ravel", "reciprocal", "regularizer", "remainder",
    "remainder_", "repeat_interleave", "reshape", "reshape_", "roll", "round", "rsqrt", "save", "scale", "scatter",
    "scatter_", "scatter_add", "scatter_add_", "scatter_nd", "scatter_nd_add", "searchsorted", "seed",
    "set_default_dtype", "set_device", "set_grad_enabled", "set_printoptions", "set_rng_state", "shape", "sigmoid",
    "sign", "sin", "sin_", "sinh", "sinh_", "slice", "softmax", "sort", "split", "sqrt", "square", "square_", "squeeze",
    "squeeze_", "stack", "standard_normal", "static", "std", "strided_slice", "sub", "sub_", "subtract", "subtract_",
    "sum", "summary", "swapaxes", "swapdims", "t", "t_", "take_along_axis", "tan", "tan_", "tanh", "tanh_", "tensor",
    "tensordot", "testing", "tile", "to_tensor", "tolist", "topk", "trace", "transpose", "transpose_", "tril", "tril_",
    "triu", "triu_", "trunc", "trunc_", "uint8", "unbind", "unflatten", "uniform", "unique", "unsqueeze", "unsqueeze_",
    "unstack", "utils", "var", "view", "view_as", "vision", "vstack", "where", "where_", "zeros", "zeros_like",
]
