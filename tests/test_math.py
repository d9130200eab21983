"""What Paddle cannot check in the math functions: errors, random draws, its defects, and recording."""

import numpy as np
import pytest

import oarlock as ol

from .support import assert_close, normal, recording

NAN, INF = np.nan, np.inf


def leaf(values):
    return ol.to_tensor(values, "float64", stop_gradient=False)


def ones(*shape, dtype=None):
    return ol.ones(shape, dtype)


MISTAKES = {
    "add_n needs tensors of one shape": lambda: ol.add_n([ones(2, 3), ones(3)]),
    "addmm cannot broadcast": lambda: ol.addmm(ones(3, 2), ones(1, 2), ones(2, 2)),
    "arange needs a finite": lambda: ol.arange(INF),
    "arange needs a step": lambda: ol.arange(0, 1, 0.3, "int64"),
    "argmax gives positions": lambda: ones(2).argmax(dtype="float32"),
    r"argmax\(float32\[0\]\): an empty axis": lambda: ones(0).argmax(),
    "bernoulli.*one is 2.0": lambda: ol.bernoulli(ones(2) * 2),
    "bitwise_and.*floats have no bits": lambda: ones(2) & ones(2),
    "cdist needs matrices": lambda: ol.cdist(ones(2, 3), ones(2, 4)),
    "clip needs min <= max": lambda: ones(2).clip(3, 2),
    r"cumsum\(float32\[2\]\): Axis 1": lambda: ones(2).cumsum(1),
    "diff needs an n": lambda: ones(2).diff(0),
    "divide takes rounding_mode": lambda: ol.divide(ones(2), 2, rounding_mode="up"),
    "einsum cannot read": lambda: ol.einsum("i.j", ones(2, 2)),
    "einsum pairs an axis of length 3 with one of 2": lambda: ol.einsum("ij,jk", ones(2, 3), ones(2, 3)),
    "einsum.*each axis one letter": lambda: ol.einsum("i", ones(2, 2)),
    "einsum.*in no operand": lambda: ol.einsum("i->j", ones(2)),
    "einsum.*names 2 operands": lambda: ol.einsum("i,i", ones(2)),
    "from_numpy takes a NumPy array": lambda: ol.from_numpy([1]),
    "int8 cannot hold 300": lambda: ol.full([1], 300, "int8"),
    "Integer division by zero": lambda: ones(2, dtype="int64") // 0,
    "inverse.*[sS]ingular": lambda: ones(2, 2).inverse(),
    "inverse.*square": lambda: ones(2, 3).inverse(),
    "matrix norm takes": lambda: ones(2, 2).norm(3, [0, 1]),
    "median takes mode": lambda: ones(2).median(mode="max"),
    "meshgrid takes vectors": lambda: ol.meshgrid(ones(2, 2), ones(2)),
    "multinomial cannot draw 3 of 2": lambda: ones(2).multinomial(3),
    "multinomial.*above 0, but one has 1": lambda: ol.eye(2).multinomial(2),
    "multinomial.*not negative": lambda: (-ones(2)).multinomial(),
    "mv needs a matrix and a vector": lambda: ol.mv(ones(2, 2), ones(2, 2)),
    "no pinned memory": lambda: ol.zeros([1], pin_memory=True),
    "normal needs a shape": lambda: ol.normal(),
    "randint cannot hold": lambda: ol.randint(0, 300, dtype="uint8"),
    "randperm.*negative": lambda: ol.randperm(-1),
    "scale knows no activation": lambda: ones(2).scale(act="op"),
    "solve.*2 equations": lambda: ol.linalg.solve(ol.eye(2), ones(3, 1)),
    r"sum\(float32\[2\]\): Axis 2": lambda: ones(2).sum(2),
    "tensordot cannot sum": lambda: ol.tensordot(ones(2), ones(2)),
    "var got both": lambda: ones(2).var(unbiased=True, correction=0),
    "where needs both": lambda: ol.where(ones(2) > 0, 1),
    "zeros_like takes a Tensor": lambda: ol.zeros_like([1]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((ValueError, TypeError, RuntimeError, ZeroDivisionError), match=message):
        MISTAKES[message]()


RIGHT_WHERE_PADDLE_IS_WRONG = {
    "addmm ignores its input at beta 0": (lambda: ol.addmm(ol.full([1], NAN), ones(1, 2), ones(2, 1), 0), [[2]]),
    "argmax finds the NaN that max gives": (lambda: ol.to_tensor([1, NAN, 3]).argmax(), 1),
    "bytes are summed wide": (lambda: ol.full([2], 200, "uint8").sum(), 400),
    "clip leaves an open side alone": (lambda: ol.to_tensor([INF]).clip(0), [INF]),
    "clip takes bounds beyond the dtype": (lambda: ones(1, dtype="int32").clip(-(2**40), 2**40), [1]),
    "comparisons take numbers beyond the dtype": (lambda: ones(1, dtype="uint8") > -1, [True]),
    "einsum tells the cases apart": (lambda: ol.einsum("aA->A", ones(2, 3)), [2, 2, 2]),
    "equal does not truncate": (lambda: ol.equal(ones(1, dtype="int64"), 1.5), [False]),
    "isclose tells infinities apart": (lambda: ol.isclose(ol.to_tensor(INF), ol.to_tensor(-INF)), False),
    "logaddexp of infinities": (
        lambda: ol.logaddexp(ol.to_tensor([INF, -INF]), ol.to_tensor([INF, -INF])),
        [INF, -INF],
    ),
    "logspace of integers": (lambda: ol.logspace(0, 3, 4, 10, "int64"), [1, 10, 100, 1000]),
    "logsumexp of infinities": (lambda: ol.to_tensor([[-INF, -INF], [INF, 1]]).logsumexp(1), [-INF, INF]),
    "pow of integers by a fraction": (lambda: ol.pow(ol.to_tensor([4]), 0.5), [2]),
    "round of integers to tens": (lambda: ol.to_tensor([124, 135]).round(-1), [120, 140]),
    "scale of integers by a fraction": (lambda: ol.to_tensor([2]).scale(2.5), [5]),
    "scale of large integers": (lambda: ol.to_tensor([2**60 + 1]).scale(2.0), [2**61 + 2]),
    "var of integers": (lambda: ol.to_tensor([1, 2]).var(), 0.5),
}


@pytest.mark.parametrize("case", RIGHT_WHERE_PADDLE_IS_WRONG)
def test_values(case):
    function, expected = RIGHT_WHERE_PADDLE_IS_WRONG[case]
    assert function().tolist() == expected


@pytest.mark.parametrize(
    "function, values, expected",
    [
        (lambda x: x.prod(), [2, 0, 3], [0, 6, 0]),
        (lambda x: x.median(), [1, 2, 2, 3, 3, 4], [0, 0.5, 0, 0.5, 0, 0]),
        (lambda x: x.norm(0.5), [1, 0], [1, 0]),
        (lambda x: ol.linalg.vector_norm(x, 0, [0, 1]), [[1, 2]], [[0, 0]]),
        (lambda x: ol.logaddexp(x, x[0].detach()), [-INF, 0], [0.5, 1]),
        (lambda x: x.norm("nuc"), [[1, 0], [0, 1]], [[1, 0], [0, 1]]),
        (lambda x: ol.cdist(x, x, 2, "use_mm_for_euclid_dist"), [[0.1, 7], [3.1, 11]], [[-1.2, -1.6], [1.2, 1.6]]),
    ],
)
def test_gradients_at_special_points(function, values, expected):
    x = leaf(values)
    function(x).sum().backward()
    assert_close(x.grad, np.float64(expected))


def test_cumprod_has_an_exact_second_derivative_at_zeros():
    x = leaf([0, 0, 3])
    (slope,) = ol.grad(x.cumprod(0).sum(), x, create_graph=True)
    assert ol.grad(slope[0], x)[0].tolist() == [0, 4, 0]


@pytest.mark.parametrize("seed", range(40))
def test_einsum_agrees_with_numpy_on_random_equations(seed):
    generator = np.random.default_rng(seed)
    lengths = dict(zip("abcde", generator.integers(seed % 8 > 0, 4, 5)))
    terms = ["".join(generator.choice(list(lengths), generator.integers(5))) for _ in range(generator.integers(1, 5))]
    used = sorted(set("".join(terms)))
    equation = ",".join(terms) + "->" + "".join(generator.permutation(used)[: generator.integers(len(used) + 1)])
    arrays = [generator.standard_normal([lengths[letter] for letter in term]) for term in terms]
    assert_close(ol.einsum(equation, *map(ol.to_tensor, arrays)), np.einsum(equation, *arrays))


def test_results_have_memory_of_their_own():
    x = ones(2, 2)
    for result in (ol.einsum("ij->ji", x), x.clip(), x.astype("int64").round(), *ol.meshgrid(x[0]), ol.add_n(x)):
        result.zero_()
    assert x.sum() == 4


def test_from_numpy_shares_memory():
    array = np.zeros(2)
    ol.from_numpy(array)[0] = 1
    assert array.tolist() == [1, 0]


def test_out_by_position():
    bits, total, length = ol.zeros([1], "int64"), ol.zeros([]), ol.zeros([])
    assert ol.bitwise_or(ol.to_tensor([1]), ol.to_tensor([2]), bits) is bits and bits == 3
    assert ol.prod(ones(2) * 3, None, False, None, total) is total and total == 9
    assert ol.norm(ones(4), 2, None, False, length) is length and length == 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bits_are_rounded_only_at_the_end(dtype):
    x = ol.to_tensor(normal(4, 300) * 100, dtype)
    for function in (ol.std, ol.logsumexp, ol.nanmean, ol.norm, lambda t: t / 2**17, lambda t: t.norm("nuc") / 4):
        assert function(x).dtype == x.dtype
        assert ol.allclose(function(x), function(x.astype("float32")), 1e-2, 1e-6)
    assert ol.full([1], INF, dtype).nan_to_num().isfinite() and ones(1, dtype=dtype).logit(1e-6).isfinite()


def test_auto_cast_lowers_products_and_widens_sums():
    x, low = ones(2, 2), ones(2, 2, dtype="bfloat16")
    with ol.amp.auto_cast(dtype="bfloat16"):
        products = [x @ low, ol.einsum("ij,jk", x, x), ol.addmm(x, x, x), ol.nn.functional.linear(low, x, x[0])]
        sums = [low.sum(), low.exp(), low.cumsum(), low.norm(), low**2]
    assert {t.dtype for t in products} == {low.dtype} and {t.dtype for t in sums} == {x.dtype}


COMPOSED = {
    "clip": lambda x: x.clip(x.mean(), 1.0),
    "cumprod": lambda x: x.cumprod(1),
    "einsum": lambda x: ol.einsum("ii,ij->jj", x, x),
    "full": lambda x: ol.full_like(x, x.max()) * x,
    "median": lambda x: x.median(0) + x.median(1, mode="min")[0],
    "norm": lambda x: x.norm(2, [0, 1]) + ol.cdist(x, x, 2, "use_mm_for_euclid_dist"),
    "scale": lambda x: x.scale(x.sum(), 1.0),
    "solve": lambda x: ol.linalg.solve(x, x[0]) + x.inverse(),
    "statistics": lambda x: x.nanmean() + x.std() + x.logsumexp() + x.nan_to_num().diff(),
}


@pytest.mark.parametrize("name", COMPOSED)
def test_composed_functions_read_no_values_and_so_can_be_recorded(name):
    def with_gradient(x):
        x.stop_gradient = False
        result = COMPOSED[name](x)
        return [result, *ol.grad(result.sum(), x)]

    array = normal(3, 3).astype("float32")
    with recording() as program:
        fetch = with_gradient(ol.static.data("x", [3, 3]))
    for actual, wanted in zip(
        ol.static.Executor().run(program, {"x": array}, fetch), with_gradient(ol.to_tensor(array))
    ):
        assert_close(actual, wanted)


def test_draws_follow_the_seed():
    def draw():
        ol.seed(5)
        weights = ol.rand([9])
        return [
            t.tolist() for t in (weights, ol.randn([2]), ol.randperm(9), weights.multinomial(4), ol.bernoulli(weights))
        ]

    assert draw() == draw()
    assert ol.uniform([3], seed=4).tolist() == ol.uniform([3], seed=4).tolist() != ol.uniform([3]).tolist()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_uniform_stays_below_its_upper_end(dtype):
    values = ol.uniform([20000], dtype, -1, 3).astype("float32")
    assert values.min() >= -1 and values.max() < 3 and abs(values.mean() - 1) < 0.05


def test_normal_takes_tensors_and_gives_them_gradients():
    mean, std = leaf(np.full(20000, 3)), leaf(2)
    values = ol.normal(mean, std)
    values.sum().backward()
    assert abs(values.mean() - 3) < 0.05 and abs(values.std() - 2) < 0.05 and mean.grad.min() == 1


def test_bernoulli_and_multinomial_have_the_given_frequencies():
    def frequencies(positions):
        return np.bincount(positions.numpy(), minlength=4) / len(positions)

    shares = np.array([0.2, 0, 0.5, 0.3])
    rows = ol.to_tensor(np.tile(shares, (20000, 1)))
    both = ol.to_tensor(np.stack([shares * 7, shares[::-1]])).multinomial(20000, replacement=True)
    unreplaced = rows.multinomial(3)
    for found in (
        ol.bernoulli(rows).mean(0),
        frequencies(both[0]),
        frequencies(both[1])[::-1],
        frequencies(unreplaced[:, 0]),
    ):
        np.testing.assert_allclose(found, shares, atol=0.015)
    assert (np.sort(unreplaced.numpy()) == [0, 2, 3]).all() and not (both[0] == 1).any()
