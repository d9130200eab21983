"""Reshaping, joining, repeating, diagonals and sorting, beside Paddle's."""

import numpy as np
import pytest

from .support import integers, normal

X, M, V = normal(2, 3, 4), normal(4, 6), normal(5)
EMPTY, SCALAR = normal(0, 3), normal()
TIED = np.array([[1, np.nan, 3, 1, np.inf, 3, -np.inf], [2, 2, 2, 0, 0, 5, 2]], "float32")
EDGES = np.array([[-1, 0, 0, 1], [-2, -1, 0.5, 3]], "float32")
PROBES = np.array([[0, 1, -3, 9, np.inf], [0.5, 3, -1, 0, np.nan]], "float32")


def into(fw, shape, dtype="float32"):
    return fw.zeros(shape, dtype)


CASES = {
    "reshape": (lambda fw, x: [x.reshape([0, -1]), x.reshape(4, 6), fw.reshape(input=x, shape=(24,))], X),
    "reshape-tensors": (lambda fw, x: [x.reshape(fw.to_tensor([6, 4])), x.reshape([fw.to_tensor(3), -1])], X),
    "reshape-empty": (lambda fw, x: [x.reshape([3, 0]), x.reshape([-1, 3]), x.reshape([0, -1])], EMPTY),
    "reshape-0d": (lambda fw, x: [x.reshape([1, 1]), x.reshape([-1]).reshape([]), x.flatten()], SCALAR),
    "flatten": (lambda fw, x: [x.flatten(), x.flatten(1), fw.flatten(input=x, start_dim=0, end_dim=-2)], X),
    "unflatten": (lambda fw, x: [x.unflatten(-1, [2, -1]), x.unflatten(dim=0, sizes=fw.to_tensor([1, 2]))], X),
    "squeeze": (lambda fw, x: [x.squeeze(), x.squeeze(1), x.squeeze(dim=[0, -1]), x.squeeze([0, 0])], normal(1, 3, 1)),
    "unsqueeze": (lambda fw, x: [x.unsqueeze(-1), x.unsqueeze(dim=[0, -1, 1]), x.unsqueeze(fw.to_tensor([1]))], V),
    "squeeze-0d": (lambda fw, x: [x.squeeze(0), x.unsqueeze([0, 1]), x.t(), x.T], SCALAR),
    "transpose": (lambda fw, x: [x.transpose([2, 0, -2]), x.transpose(0, -1), x.transpose(dim0=1, dim1=0)], X),
    "permute": (lambda fw, x: [x.permute(2, 0, 1), fw.permute(x, [1, 0, 2]), x.swapaxes(0, 1), x.T, x.mT], X),
    "t": (lambda fw, x, v: [x.t(), fw.t(v)], M, V),
    "moveaxis": (lambda fw, x: [x.moveaxis(0, -1), fw.moveaxis(x, [0, 2], [1, 0])], X),
    "view": (lambda fw, x: [x.view(-1, 2), x.view([24]), x.view_as(fw.ones([6, 4])), x.view(size=[2, 12])], X),
    "view-dtype": (lambda fw, x: [x.view("int32"), x.view(fw.uint8), x.view(dtype="int64")], integers(0, 9, 2, 3)),
    "expand": (lambda fw, x: [x.expand([2, -1, 4]), x.expand(3, 2), x.expand(size=[0, 3, 1])], normal(3, 1)),
    "expand_as": (lambda fw, x: [x.expand_as(fw.ones([2, 5])), fw.broadcast_to(input=x, size=[1, 5])], V),
    "broadcast": (lambda fw, x, y: fw.broadcast_tensors([x, y]), normal(3, 1), normal(2, 1, 4)),
    "broadcast_shape": (lambda fw: [fw.broadcast_shape([2, 1, 3], [4, 1]), fw.broadcast_shape([], [0])],),
    "tile": (lambda fw, x: [x.tile([2]), x.tile([2, 1, 2]), x.tile(dims=fw.to_tensor([1, 2])), x.repeat(2, 1)], M),
    "concat": (lambda fw, x, y: [fw.concat([x, y, x]), fw.concat(tensors=(x, x), dim=fw.to_tensor(-1))], M, M[:1]),
    "concat-empty": (lambda fw, x, y: fw.concat([x, y]), EMPTY, normal(2, 3)),
    "concat-out": (lambda fw, x: (fw.concat([x, x], out=(out := into(fw, [0]))), out)[1], V),
    "stack": (lambda fw, x, y: [fw.stack([x, y]), fw.stack((x, y, x), dim=-1), fw.stack([x], 1)], M, M + 1),
    "stack-0d": (lambda fw, x: [fw.stack([x, x]), fw.hstack([x, x]), fw.vstack([x, x])], SCALAR),
    "hstack-vstack": (lambda fw, x, v: [fw.hstack([x, x]), fw.hstack([v, v]), fw.vstack([x, v])], M, M[0]),
    "split": (lambda fw, x: [x.split(2), fw.split(x, [1, -1, fw.to_tensor(2)], -1), x.chunk(3, dim=1)], M),
    "unbind": (lambda fw, x: [x.unbind(), fw.unbind(x, dim=-1), x.unstack(1, 3), list(x)], X),
    "unbind-some": (lambda fw, x, e: [x.unbind()[2], fw.unstack(e)], V, EMPTY),
    "flip": (lambda fw, x: [x.flip(0), fw.flip(x, [-1, 1]), x.flip([])], X),
    "roll": (lambda fw, x: [x.roll(5), x.roll(-1, 1), x.roll([1, 7], [0, -1]), fw.roll(x, shifts=0, dims=0)], X),
    "roll-empty": (lambda fw, x: x.roll(1, 0), EMPTY),
    "repeat_interleave": (lambda fw, x: [x.repeat_interleave(2), x.repeat_interleave(3, dim=-2, output_size=9)], X),
    "repeat_interleave-tensor": (
        lambda fw, x, n: [x.repeat_interleave(n, 1), x.repeat_interleave(n.astype("int32"), 1, output_size=5)],
        X,
        np.array([2, 0, 3]),
    ),
    "diag-vector": (lambda fw, x: [fw.diag(x), x.diag(2, 7.5), x.diag(-1)], V),
    "diag_embed": (
        lambda fw, x: [fw.diag_embed(x), x.diag_embed(1, 0, 2), x.diag_embed(-1, -1, 0)],
        integers(1, 9, 2, 3),
    ),
    "diag-matrix": (lambda fw, x: [fw.diag(x), x.diag(3), x.diag(-1)], M),
    "diagonal": (
        lambda fw, x: [x.diagonal(), x.diagonal(1, -1, 1), fw.diagonal(input=x, offset=-1, dim1=1, dim2=2)],
        X,
    ),
    "trace": (lambda fw, x: [x.trace(), fw.trace(x, 1, 2, 1), x[0].trace(-1)], X),
    "trace-int": (lambda fw, x: x.trace(), integers(0, 9, 3, 3, dtype="int32")),
    "triangles": (lambda fw, x: [x.tril(), x.triu(1), fw.tril(input=x, diagonal=-1), x.triu(-9)], X),
    "triangles-bool": (lambda fw, x: [x.tril(), fw.triu(x, 1, out=into(fw, [4, 6], "bool"))], M > 0),
    "triangles-inf": (lambda fw: fw.triu(fw.full([3, 3], -np.inf), 1),),
    "sort": (lambda fw, x: [x.sort(), x.sort(0, True), x.argsort(dim=1), fw.argsort(x, descending=True)], X),
    "sort-ties": (lambda fw, x: [x.argsort(stable=True), x.argsort(-1, True, True), x.detach().sort(-1, True)], TIED),
    "sort-ints": (lambda fw, x: [x.sort(descending=True), x.argsort(0, True, True)], integers(-3, 3, 40, 2)),
    "sort-0d": (lambda fw, x: [x.sort(), x.argsort(), x.topk(1)], SCALAR),
    "topk": (lambda fw, x: [x.topk(2), x.topk(fw.to_tensor(3), dim=1, largest=False), x.topk(1, 0).values], X),
    "topk-long": (lambda fw, x: [x.topk(5), x.t().topk(3, 0, False)], normal(3, 800)),
    "topk-nan": (lambda fw, x: x.detach().topk(2), TIED[0]),
    "unique": (
        lambda fw, x: [x.unique(), x.unique(True, True, True), x.unique(return_counts=True)],
        integers(0, 5, 3, 4),
    ),
    "unique-axis": (lambda fw, x: x.unique(False, True, True, axis=-1, dtype="int32"), integers(0, 2, 2, 7)),
    "unique-floats": (lambda fw, x: fw.unique(x, True), TIED[1]),
    "unique-empty": (lambda fw, x: fw.unique(x, True, True, True), np.zeros(0, "int64")),
    "bincount": (
        lambda fw, x, w: [x.bincount(), x.bincount(w, 9), fw.bincount(x, x), fw.bincount(x[:0], minlength=2)],
        integers(0, 4, 5),
        V,
    ),
    "searchsorted": (
        lambda fw, s, v: [
            fw.searchsorted(s, v),
            fw.searchsorted(s, v, True, True),
            fw.searchsorted(s[0], v, side="right"),
        ],
        EDGES,
        PROBES,
    ),
    "searchsorted-sorter": (lambda fw, s, v: fw.searchsorted(s, input=v, sorter=s.argsort()), M, M[:, :2] * 2),
    "bucketize": (lambda fw, v, s: [v.bucketize(s), fw.bucketize(v, boundaries=s, right=True)], PROBES, EDGES[0]),
}


@pytest.mark.parametrize("case", CASES)
def test_matches_paddle(compare, case):
    compare(*CASES[case])


TAKEN = {
    "chunk": lambda x: x.chunk(2)[0],
    "contiguous": lambda x: x.contiguous(),
    "diag": lambda x: x.diag(),
    "diagonal": lambda x: x.diagonal(),
    "expand": lambda x: x.expand([2, 4, 6]),
    "flatten": lambda x: x.flatten(),
    "flip": lambda x: x.flip(0),
    "iter": lambda x: next(iter(x)),
    "moveaxis": lambda x: x.moveaxis(0, 1),
    "narrow": lambda x: x.narrow(1, 1, 2),
    "reversed": lambda x: x[::-1],
    "roll": lambda x: x.roll(0, 0),
    "slice": lambda x: x.slice([0], [1], [3]),
    "split": lambda x: x.split(2)[0],
    "t": lambda x: x.t(),
    "tile": lambda x: x.tile([1, 1]),
    "unbind": lambda x: x.unbind(1)[2],
    "unflatten": lambda x: x.unflatten(0, [2, 2]),
    "unstack": lambda x: x.unstack()[0],
    "view": lambda x: x.view([24]),
}


@pytest.mark.parametrize("case", TAKEN)
def test_the_same_results_are_views(compare, case):
    def read_after_a_write(fw, x):
        taken = TAKEN[case](x)
        x[...] = -1.0
        return taken

    compare(read_after_a_write, M, grad=False)
