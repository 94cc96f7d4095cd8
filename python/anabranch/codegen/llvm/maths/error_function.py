"""erf and its kin. Away from zero they are built on erfc(x) = e^(-x^2) P(x) / Q(x)."""

import math

from anabranch.codegen.llvm.maths import coefficients
from anabranch.codegen.llvm.maths.exponential import exp_in_range, exp_of_sum
from anabranch.codegen.llvm.maths.formats import leading_half
from anabranch.codegen.llvm.terms import Term, multiply_add, polynomial, select


def erf(x: Term) -> Term:
    size = abs(x).at_most(coefficients.ERF_LIMIT[x.dtype])
    square = size * size
    near = multiply_add(polynomial(square, coefficients.ERF_NEAR[x.dtype]), size, size)
    top = polynomial(size, coefficients.ERF_FAR_TOP[x.dtype])
    bottom = polynomial(size, coefficients.ERF_FAR_BOTTOM[x.dtype])
    far = multiply_add(exp_in_range(-square), -(top / bottom), 1)
    return select(size < 1, near, far).copysign(x)


def _upper_tail(x: Term, stretch: float) -> Term:
    """erfc(|x| sqrt(stretch)), where stretch is a power of two."""
    size = abs(x).at_most(coefficients.ERFC_LIMIT[x.dtype] / math.sqrt(stretch))
    # The exponential magnifies any error in the square, so that is kept in two parts.
    square = size * size
    if x.has_fma:
        lost = multiply_add(size, size, -square)
    else:
        head = leading_half(size)
        tail = size - head
        lost = head * head - square + (head + head) * tail + tail * tail
    gaussian = exp_of_sum(square * -stretch, lost * -stretch)
    argument = size * math.sqrt(stretch)
    top = polynomial(argument, coefficients.ERFC_TOP[x.dtype])
    return gaussian * (top / polynomial(argument, coefficients.ERFC_BOTTOM[x.dtype]))


def erfc(x: Term) -> Term:
    tail = _upper_tail(x, 1)
    return select(x < 0, 2 - tail, tail)


def ndtr(x: Term) -> Term:
    tail = _upper_tail(x, 0.5) * 0.5
    return select(x > 0, 1 - tail, tail)
