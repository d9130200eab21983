"""Products, contractions, norms and linear systems."""

import numpy as np
import pytest

from .support import integers, normal
from .test_math import INF, cases, f32

A, B, V, BATCH = normal(2, 3), normal(3, 4), normal(3), normal(2, 3, 4)
SQUARES = normal(2, 3, 3) + 3 * np.eye(3, dtype="float32")


def operands(*shapes):
    return [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]


@cases(
    matmul=(lambda fw, x, y: [fw.matmul(input=x, other=y), fw.mm(x, y), x.mm(mat2=y)], A, B),
    matmul_batch=(
        lambda fw, x, y: [x @ y.T, fw.matmul(x, y, transpose_y=True), x.transpose([1, 0, 2]) @ y.T],
        BATCH,
        B,
    ),
    matmul_integers=(lambda fw, x: [x @ x.T, fw.dot(x, x), fw.outer(x, x), fw.inner(x, x)], integers(0, 5, 2, 3)),
    matmul_by_integers=(lambda fw, x, y: x.detach() @ y, A, integers(0, 5, 3, 2)),
    matmul_empty=(lambda fw, x: [x.detach().T @ x.detach()], normal(0, 3)),
    bmm=(lambda fw, x, y: [fw.bmm(x, y), fw.bmm(input=x, mat2=y)], *operands((2, 2, 3), (2, 3, 4))),
    mv=(lambda fw, x, v: [fw.mv(x, v), x.mv(vec=v)], A, V),
    dot=(lambda fw, x, v: [fw.dot(v, v), fw.dot(input=x, tensor=x)], A, V),
    inner=(lambda fw, x, y, v: [fw.inner(x, y), fw.inner(v[0], x), fw.inner(v, v), x.inner(v)], BATCH, B, normal(4)),
    outer=(lambda fw, x, v: [fw.outer(v, v), fw.outer(input=x, vec2=v)], A, V),
    addmm=(
        lambda fw, c, x, y: [fw.addmm(c, x, y), fw.addmm(c[:1], x, y, 0.5, -2.0), c[0].addmm(x, y)],
        normal(2, 4),
        A,
        B,
    ),
    linear=(lambda fw, x, w, b: [fw.nn.functional.linear(x, w, b), fw.nn.functional.linear(x[0], w)], A, B, normal(4)),
    inverse=(lambda fw, x: [fw.inverse(x), fw.linalg.inv(x[0]), x.astype("float64").inverse()], SQUARES),
    solve=(
        lambda fw, x, y: [fw.linalg.solve(x, y), fw.linalg.solve(A=x[0], B=y), fw.linalg.solve(x, y[0])],
        SQUARES,
        BATCH,
    ),
    solve_vectors=(lambda fw, x, y: [fw.linalg.solve(x, y), fw.linalg.solve(x[0], y[0])], SQUARES, A),
    solve_right=(lambda fw, x, y: fw.linalg.solve(x[0], y, left=False), SQUARES, A),
    norm=(lambda fw, x: [fw.norm(x), x.norm("fro"), x.norm(keepdim=True), x.norm(axis=1), x.norm(2, [1], True)], BATCH),
    norm_spellings=(lambda fw, x: [fw.linalg.norm(A=x, ord=1, dim=0), fw.norm(input=x, dtype="float64")], BATCH),
    norm_of_matrices=(lambda fw, x: [x.norm(axis=[1, 2]), x[0].norm("nuc"), x.norm(1, [0, 1, 2])], BATCH),
    norm_at_zero=(lambda fw, x: [x.norm(), x.norm(1), x.norm(2, 0), fw.dist(x, x * 0)], f32(0, 0)),
    norm_ties=(lambda fw, x: x.norm(INF), f32(1, -1, 0.5)),
    norm_0d_and_empty=(lambda fw, x, y: [x.norm(), y.detach().norm(), y.detach().norm(INF, 0)], normal(), normal(0, 3)),
    vector_norm=(lambda fw, x: fw.linalg.vector_norm(x, ord=3, dim=1, dtype="float64"), BATCH),
)
def test_arguments(compare, case):
    compare(*case)


@pytest.mark.parametrize("p", [0, 1, 2, 3, 0.5, -1, INF, -INF])
def test_vector_norms_and_distances(compare, p):
    compare(
        lambda fw, x: [fw.linalg.vector_norm(x, p, axis, axis == 1) for axis in (None, 1, [0, 2])], BATCH, grad=p != 0
    )
    compare(lambda fw, x: [fw.norm(x, p), fw.norm(x, p, -1)], BATCH)
    compare(lambda fw, x, y: fw.dist(x, y, p), A, V)
    if p >= 0:
        compare(lambda fw, x, y: fw.cdist(x, y, p), *operands((2, 3, 4), (2, 5, 4)))


@pytest.mark.parametrize("p", ["fro", "nuc", 1, -1, 2, -2, INF, -INF])
def test_matrix_norms(compare, p):
    def call(fw, x):
        return [fw.norm(x, p, [1, 2]), fw.norm(x, p, [-1, 0], True), fw.linalg.matrix_norm(x[0], p)]

    compare(call, BATCH.astype("float64"))


@pytest.mark.parametrize(
    "mode", ["use_mm_for_euclid_dist", "use_mm_for_euclid_dist_if_necessary", "donot_use_mm_for_euclid_dist"]
)
def test_cdist_modes(compare, mode):
    compare(lambda fw, x, y: fw.cdist(x, y, compute_mode=mode), *operands((2, 26, 4), (2, 3, 4)), tol=1e-4)


EQUATIONS = {
    "ij": [(2, 3)],
    "ba": [(2, 3)],
    "ij->": [(2, 3)],
    "ijk->ki": [(2, 3, 4)],
    "ii": [(3, 3)],
    "ii->i": [(3, 3)],
    "iji->ji": [(3, 2, 3)],
    "i->ii": [(3,)],
    "ij->iji": [(2, 3)],
    "i,i": [(3,), (3,)],
    "i,j": [(3,), (2,)],
    ",i": [(), (3,)],
    "ij,jk": [(2, 3), (3, 4)],
    "ij, kj -> ki": [(2, 3), (4, 3)],
    "ij,ij->ij": [(2, 3), (1, 3)],
    "ij,jk->i": [(2, 3), (3, 4)],
    "bqhd,bkhd->bhqk": [(2, 3, 2, 4), (2, 5, 2, 4)],
    "...ij,...jk->...ik": [(2, 1, 2, 3), (1, 3, 3, 4)],
    "...ij,jk": [(2, 2, 3), (3, 4)],
    "i...->...": [(2, 3, 4)],
    "a...b,b->a...": [(2, 3, 4), (4,)],
    "ij,jk,kl->il": [(2, 3), (3, 4), (4, 2)],
    "bn,anm,bm->ba": [(2, 3), (4, 3, 5), (2, 5)],
    "i,j,i,j->": [(2,), (3,), (2,), (3,)],
}


@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum(compare, equation):
    compare(lambda fw, *xs: fw.einsum(equation, *xs), *operands(*EQUATIONS[equation]))


@pytest.mark.parametrize(
    "axes", [0, 1, 2, 3, [1], [0, 2], [[0], [2]], [[0, 1], [2]], [[-1]], [], [[2, 0], [0, 1]]], ids=str
)
def test_tensordot(compare, axes):
    compare(lambda fw, x, y: fw.tensordot(x, y, axes), *operands((2, 2, 2), (2, 2, 2)))


def test_tensordot_broadcasts_and_takes_a_tensor_of_axes(compare):
    compare(lambda fw, x, y: fw.tensordot(x, y, fw.to_tensor([[1], [0]])), A, normal(1, 4))
