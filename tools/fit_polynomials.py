"""Derive the constants of ngbuild.emit.maths.

    python tools/fit_polynomials.py > ngbuild/emit/maths/coefficients.py

All arithmetic is mpmath's, so every machine prints the same file.
"""

from itertools import groupby

import mpmath as mp

mp.mp.dps = 60
SIGNIFICANT_BITS = {"F32": 24, "F64": 53}
GRID = 200


def minimax(xs, ys, weights, terms):
    """Remez's exchange on a grid: the coefficients, lowest first, and their weighted error."""
    reference = [(2 * i + 1) * len(xs) // (2 * terms + 2) for i in range(terms + 1)]
    while True:
        system = [
            [*(xs[i] ** power for power in range(terms)), (-1) ** row / weights[i]]
            for row, i in enumerate(reference)
        ]
        *coefficients, level = mp.lu_solve(system, [ys[i] for i in reference])
        errors = [
            (sum(c * x**power for power, c in enumerate(coefficients)) - y) * weight
            for x, y, weight in zip(xs, ys, weights, strict=True)
        ]
        sizes = [abs(error) for error in errors]
        if max(sizes) < 1.001 * abs(level):
            return coefficients, max(sizes)
        high = [i for i in range(len(xs)) if sizes[i] > 0.999999 * abs(level)]
        runs = groupby(high, key=lambda i: errors[i] > 0)
        reference = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(reference) > terms + 1:
            reference.pop(0 if sizes[reference[0]] < sizes[reference[-1]] else -1)


def fit(function, weight, low, high, terms, dtype, leading=()):
    """Round one coefficient at a time, and fit the rest again to make up for it."""
    angles = [mp.pi * (i + 0.5) / GRID for i in range(GRID)]
    xs = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    ys, weights = [function(x) for x in xs], [weight(x) for x in xs]
    coefficients = []
    for power in range(terms):
        if power < len(leading):
            best = leading[power]
        else:
            (best, *_), error = minimax(xs, ys, weights, terms - power)
        coefficients.append(rounded(best, SIGNIFICANT_BITS[dtype]))
        ys = [(y - coefficients[-1]) / x for x, y in zip(xs, ys, strict=True)]
        weights = [weight * abs(x) for x, weight in zip(xs, weights, strict=True)]
    return coefficients, error


def rounded(x, bits):
    with mp.workprec(bits):
        return +mp.mpf(x)


def pieces(x, *widths):
    """Numbers of so many significant bits that add up to x."""
    result = []
    for bits in widths:
        result.append(rounded(x - sum(result), bits))
    return result


def show_numbers(opening, numbers, closing, indent=""):
    print(indent + opening, *(f"{indent}    {float(x)!r}," for x in numbers), sep="\n")
    print(indent + closing)


def show(name, meaning, numbers):
    """Print a tuple, or a table of them by element type."""
    print(f"\n# {meaning}")
    if not isinstance(numbers, dict):
        show_numbers(f"{name} = (", numbers, ")")
        return
    print(f"{name} = {{")
    for dtype, row in numbers.items():
        show_numbers(f"DType.{dtype}: (", row, "),", indent="    ")
    print("}")


def show_fits(name, meaning, **fits):
    errors = ", ".join(f"{float(error):.1e}" for _, error in fits.values())
    rows = {dtype: coefficients for dtype, (coefficients, _) in fits.items()}
    show(name, f"{meaning} Error: {errors}.", rows if len(rows) > 1 else next(iter(rows.values())))


def fit_expm1(terms, dtype):
    def ratio(r):
        return mp.expm1(r) / r

    return fit(ratio, lambda r: 1 / ratio(r), -0.3468, 0.3468, terms, dtype, [1])


def fit_erf(terms, dtype, power, limit):
    def root(x):
        return mp.root(mp.erfc(x), power)

    def weight(x):
        return x * power * root(x) ** (power - 1) / mp.erf(x)

    return fit(lambda x: (1 - root(x)) / x, weight, 0, limit, terms, dtype)


def fit_normal_tail(terms, power, limit):
    def root(x):
        return mp.root(mp.ncdf(-x), power)

    return fit(root, lambda x: power * root(x) ** (power - 1), 0, limit, terms, "F32")


def fit_odd(function, limit, terms, dtype, leading):
    """Fit function(x) / x as a polynomial in x^2, to a small relative error."""

    def ratio(z):
        return function(mp.sqrt(z)) / mp.sqrt(z)

    return fit(ratio, lambda z: 1 / ratio(z), 0, limit**2, terms, dtype, leading)


def main():
    print('"""Written by tools/fit_polynomials.py. Polynomials start at the constant term."""')
    print("\nfrom ngbuild.ir import DType")
    show(
        "LN2",
        "A sum whose first term, times any exponent, is exact.",
        {"F32": pieces(mp.ln2, 15, 24), "F64": pieces(mp.ln2, 40, 53)},
    )
    show_fits(
        "EXPM1",
        "expm1(r) / r for |r| <= ln(2) / 2.",
        F32=fit_expm1(6, "F32"),
        F64=fit_expm1(12, "F64"),
    )
    show_fits(
        "ROUGH_EXP",
        "exp(r) for |r| <= ln(2) / 2.",
        F32=fit(mp.exp, lambda r: mp.exp(-r), -0.3468, 0.3468, 6, "F32", [1]),
    )
    show_fits(
        "ERF_ROOT",
        "(1 - erfc(x)^(1/8)) / x for 0 <= x <= 3.93.",
        F32=fit_erf(8, "F32", 8, 3.93),
    )
    show_fits(
        "NORMAL_TAIL_ROOT",
        "(erfc(x / sqrt(2)) / 2)^(1/4) for 0 <= x <= 5.5.",
        F32=fit_normal_tail(9, 4, 5.5),
    )


if __name__ == "__main__":
    main()
