"""The names that Paddle gives its ops internally, which scripts use in amp's lists and in an OpTest."""

from __future__ import annotations

_RENAMED = {
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_floordiv": "floor_divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "flatten_contiguous_range": "flatten",
    "lookup_table": "embedding",
    "mul": "matmul",
    "reshape2": "reshape",
    "squeeze2": "squeeze",
    "transpose2": "transpose",
    "unsqueeze2": "unsqueeze",
    "top_k": "topk",
    "arg_max": "argmax",
    "arg_min": "argmin",
    "depthwise_conv2d": "conv2d",
    "sigmoid_cross_entropy_with_logits": "binary_cross_entropy_with_logits",
}


def function_name(op_type: str) -> str:
    """The public function that one of Paddle's op names stands for: `add` for `elementwise_add`."""
    name = op_type.removesuffix("_v2")
    return _RENAMED.get(name) or name.removeprefix("elementwise_").removeprefix("reduce_")
