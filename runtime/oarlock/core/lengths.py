"""The lengths of open axes, which a recorded program learns only when it runs.

A Length is a polynomial in such axes, and takes the place of an integer in shapes and attributes. Arithmetic on it is
exact. A comparison is answered for a typical length and noted as a Condition, which each run must meet. Whatever needs
the number itself is refused. So a program is either right for a length or refuses it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from . import slots
from .dtypes import float64
from .mode import Unrecordable, caller_line, mode
from .place import as_place

TYPICAL = 48  # Many numbers divide it, so that checks on heads and groups pass.
RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">=": operator.ge,
}


class Axis(NamedTuple):
    input: str
    position: int
    typical: int = TYPICAL

    def __str__(self) -> str:
        return f"{self.input}.shape[{self.position}]"


class Quotient(NamedTuple):
    """Rounded down."""

    dividend: Terms
    divisor: Terms

    def __str__(self) -> str:
        return f"(({describe(self.dividend)}) // ({describe(self.divisor)}))"


Factors = tuple[Axis | Quotient, ...]
Terms = tuple[tuple[Factors, int], ...]  # Each product with its coefficient, in a fixed order.


class Condition(NamedTuple):
    left: Terms
    relation: str
    right: Terms

    def holds(self, lengths: Mapping[Axis, int]) -> bool:
        return RELATIONS[self.relation](evaluate(self.left, lengths), evaluate(self.right, lengths))

    def __str__(self) -> str:
        return f"{describe(self.left)} {self.relation} {describe(self.right)}"


def evaluate(terms: Terms, lengths: Mapping[Axis, int] | None) -> int:
    """None stands for the typical lengths. An axis that is missing raises KeyError."""

    def of(factor: Axis | Quotient) -> int:
        if isinstance(factor, Axis):
            return factor.typical if lengths is None else lengths[factor]
        return evaluate(factor.dividend, lengths) // (evaluate(factor.divisor, lengths) or 1)

    return sum(coefficient * math.prod(map(of, factors)) for factors, coefficient in terms)


def axes_in(terms: Terms) -> Iterator[Axis]:
    for factors, _ in terms:
        for factor in factors:
            yield from [factor] if isinstance(factor, Axis) else axes_in(factor.dividend + factor.divisor)


def describe(terms: Terms) -> str:
    products = ([*([count] if count != 1 or not factors else []), *factors] for factors, count in terms)
    return " + ".join(" * ".join(map(str, product)) for product in products) or "0"


def terms_of(length: Any) -> Terms:
    return length.terms if isinstance(length, Length) else (((), int(length)),) if length else ()


def from_terms(terms: Sequence[tuple[Sequence[Axis | Quotient], int]]) -> Any:
    """The sum, as an integer if no axis is left in it."""
    totals: dict[Factors, int] = {}
    for factors, coefficient in terms:
        key = tuple(sorted(factors, key=repr))
        totals[key] = totals.get(key, 0) + coefficient
    kept = tuple(sorted(((factors, total) for factors, total in totals.items() if total), key=repr))
    return Length(kept) if any(factors for factors, _ in kept) else totals.get((), 0)


def _product(left: Terms, right: Terms) -> Any:
    return from_terms([(first + second, m * n) for first, m in left for second, n in right])


def _difference(left: Terms, right: Terms) -> Any:
    return from_terms([*left, *((factors, -count) for factors, count in right)])


def _quotient(left: Terms, right: Terms) -> Any:
    if not right:
        raise ZeroDivisionError("A length was divided by zero.")
    if left == right:
        return 1
    (divisors, scale), exact = right[0], []
    for factors, count in left:
        rest = list(factors)
        for divisor in divisors:
            if divisor in rest:
                rest.remove(divisor)
        if len(right) > 1 or count % scale or len(rest) + len(divisors) != len(factors):
            return Length((((Quotient(left, right),), 1),))
        exact.append((rest, count // scale))
    return from_terms(exact)


def _remainder(left: Terms, right: Terms) -> Any:
    return _difference(left, terms_of(_product(terms_of(_quotient(left, right)), right)))


def _assume(left: Terms, relation: str, right: Terms) -> None:
    if mode.conditions is not None and (condition := Condition(left, relation, right)) not in mode.conditions:
        mode.conditions[condition] = caller_line()


def _is_less(left: Terms, right: Terms) -> bool:
    answer = evaluate(left, None) < evaluate(right, None)
    _assume(left, "<" if answer else ">=", right)
    return answer


def _is_whole(value: object) -> bool:
    return isinstance(value, Length) or (hasattr(value, "__index__") and hasattr(value, "denominator"))


def _operators(on_terms: Callable[[Terms, Terms], Any] | None, on_tensor: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator and its reflection. What is not a whole number is computed by the program, as a 0-d tensor."""

    def apply(left: Any, right: Any) -> Any:
        if on_terms is not None and _is_whole(left) and _is_whole(right):
            return on_terms(terms_of(left), terms_of(right))
        if not all(_is_whole(each) or isinstance(each, float) for each in (left, right)):
            return NotImplemented
        return on_tensor(*(slots.full((), each, float64, as_place(None)) for each in (left, right)))

    return apply, lambda right, left: apply(left, right)


class Length:
    """As in Paddle, it prints as -1 and equals -1."""

    __slots__ = ("terms",)
    __array_ufunc__ = None  # So that NumPy's integers leave the arithmetic to it.

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    __add__, __radd__ = _operators(lambda left, right: from_terms(left + right), operator.add)
    __sub__, __rsub__ = _operators(_difference, operator.sub)
    __mul__, __rmul__ = _operators(_product, operator.mul)
    __floordiv__, __rfloordiv__ = _operators(_quotient, operator.floordiv)
    __mod__, __rmod__ = _operators(_remainder, operator.mod)
    __truediv__, __rtruediv__ = _operators(None, operator.truediv)
    _power, __rpow__ = _operators(None, operator.pow)
    __lt__, __gt__ = _operators(_is_less, operator.lt)
    __ge__, __le__ = _operators(lambda left, right: not _is_less(left, right), operator.ge)

    def __pow__(self, exponent: Any) -> Any:
        return math.prod([self] * exponent) if type(exponent) is int and exponent >= 0 else self._power(exponent)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, float) and other.is_integer():
            other = int(other)
        if not _is_whole(other):
            return NotImplemented
        terms = terms_of(other)
        if terms in (self.terms, terms_of(-1)):
            return True
        if isinstance(other, Length) or (other in (0, 1) and len(self.terms) > 1):
            answer = evaluate(self.terms, None) == evaluate(terms, None)
        else:  # A shape rule, which notes nothing because it runs again, may hope for the best.
            answer = mode.conditions is None and mode.recorder is not None and other > 1
        _assume(self.terms, "==" if answer else "!=", terms)
        return answer

    def __bool__(self) -> bool:
        return self != 0

    def _refuse(self) -> NoReturn:
        raise Unrecordable(
            f"{describe(self.terms)} is open, so it has no value yet, but {caller_line()} needs it as a plain number. "
            "Give that axis a fixed length, or use ops that take the length as it is, such as reshape and arange."
        )

    __index__ = __int__ = __float__ = __hash__ = _refuse

    def __repr__(self) -> str:
        return "-1"


def open_shape(name: str, shape: Sequence[int | None], typical: int = TYPICAL) -> tuple[Any, ...]:
    """`shape`, with a Length for each None or -1."""
    return tuple(
        Length((((Axis(name, position, typical),), 1),)) if length is None or length == -1 else length
        for position, length in enumerate(shape)
    )


def is_open(*lengths: object) -> bool:
    return any(isinstance(length, Length) for length in lengths)


def is_always(length: Any, other: Any) -> bool:
    """Whether the two are equal in every run. For a shortcut, which must not tie a program to some lengths."""
    if isinstance(length, Length) or isinstance(other, Length):
        return terms_of(length) == terms_of(other)
    return bool(length == other)


def as_length(value: Any) -> int:
    """`operator.index`, which lets a Length through, also from a tensor that holds one."""
    if mode.recorder is not None:
        if hasattr(value, "_data") and value.dtype.kind in "iu":
            value = value.item()
        if isinstance(value, Length):
            return value  # type: ignore[return-value]
    return operator.index(value)
