"""Segment reductions the slow way, in plain NumPy, and helpers to compare with them."""

import numpy as np

import indexkit as ik

OPS = ["sum", "prod", "scaled_mean", "min", "max", "argmin", "argmax", "logsumexp"]
DIFFERENTIABLE = [op for op in OPS if not op.startswith("arg")]
# The reference below knows only those above.
STATISTICS = ["count", "any", "all", "first", "last", "mean", "average", "var", "std"]
IN_DOUBLE = ["mean", "scaled_mean", "logsumexp"]
PADDED = {"mode": "drop", "wrap_negative_indices": False}


def terms_of(values, gather, weights):
    terms = values if gather is None else values[np.maximum(gather, 0)]
    if weights is None:
        return terms
    return weights.reshape((-1,) + (1,) * (values.ndim - 1)) * terms


def members(ids, gather, segment):
    """A negative index drops its edge."""
    return np.flatnonzero((ids == segment) & (True if gather is None else gather >= 0))


@np.errstate(all="ignore")
def reference(values, ids, size, op="sum", gather=None, weights=None, fill_value=None):
    dtype = terms_of(values, gather, weights).dtype.newbyteorder("=")
    if op in IN_DOUBLE:
        dtype = np.dtype(np.float64) if dtype.kind in "biu" else dtype
        values = values.astype(np.promote_types(dtype, np.float64))
    elif op in ("sum", "prod"):
        dtype = np.zeros(0, dtype).sum().dtype
        values = values.astype(dtype if dtype.kind in "iu" else np.promote_types(dtype, np.float64))
    terms = terms_of(values, gather, weights)
    dtype = np.int64 if op.startswith("arg") else dtype
    out = np.empty((size, *values.shape[1:]), dtype)
    for segment in range(size):
        edges = members(ids, gather, segment)
        if len(edges):
            out[segment] = _reduced(terms[edges], edges, op)
        else:
            out[segment] = _identity(op, terms.dtype) if fill_value is None else fill_value
    return out


def _reduced(terms, edges, op):
    if op.startswith("arg"):
        return edges[getattr(np, op)(terms, axis=0)]
    if op == "logsumexp":
        return np.logaddexp.reduce(terms.astype(np.float64))
    ufunc = {"prod": np.multiply, "min": np.minimum, "max": np.maximum}.get(op, np.add)
    result = np.full(
        terms.shape[1:], _identity("sum" if ufunc is np.add else op, terms.dtype), terms.dtype
    )
    for term in terms:
        result = ufunc(result, term)
    return result / result.dtype.type(len(terms)) if op.endswith("mean") else result


def _identity(op, dtype):
    if op in ("min", "max") and dtype.kind in "biu":
        limits = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return limits[op == "min"]
    constants = {"sum": 0, "prod": 1, "min": np.inf, "argmin": -1, "argmax": -1}
    return constants.get(op, np.nan if op.endswith("mean") else -np.inf)


@np.errstate(all="ignore")
def reference_grad(grad, values, ids, op="sum", gather=None, weights=None):
    terms = terms_of(values, gather, weights)
    slopes = np.zeros_like(terms)
    for segment, incoming in enumerate(grad):
        edges = members(ids, gather, segment)
        if len(edges):
            slopes[edges] = incoming * _derivatives(terms[edges], op).conj()
    rows = np.arange(len(ids)) if gather is None else np.maximum(gather, 0)
    grad_values = np.zeros(values.shape, terms.dtype)
    np.add.at(
        grad_values, rows, terms_of(slopes, None, None if weights is None else weights.conj())
    )
    if weights is None:
        return grad_values, None
    return grad_values, (slopes * values[rows].conj()).sum(axis=tuple(range(1, values.ndim)))


def _derivatives(terms, op):
    if op == "prod":
        return np.array([np.delete(terms, k, axis=0).prod(axis=0) for k in range(len(terms))])
    if op == "logsumexp":
        shares = np.exp(terms - terms.max(axis=0))
    elif op in ("min", "max"):
        shares = terms == getattr(terms, op)(axis=0)
    else:
        shares = np.ones(terms.shape)
    return shares if op == "sum" else shares / shares.sum(axis=0)


def put(library, array):
    return library.put(array) if isinstance(array, np.ndarray) else array


def reduced(library, values, ids, size, op="sum", **options):
    """`segment_reduce` on one library's arrays, back as NumPy's."""
    options = {name: put(library, option) for name, option in options.items()}
    result = ik.segment_reduce(put(library, values), put(library, ids), size, op, **options)
    return tuple(map(library.get, result)) if isinstance(op, tuple) else library.get(result)


def gradients(library, grad, values, ids, op="sum", **options):
    options = {name: put(library, option) for name, option in options.items()}
    arrays = [put(library, array) for array in (grad, values, ids)]
    found = ik.segment_reduce_grad(*arrays, op, **options)
    return [None if array is None else library.get(array) for array in found]


def assert_matches(actual, expected, op="sum"):
    """To the bit, but where the C library or a complex product has a say."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if op == "logsumexp" or expected.dtype.kind == "c":
        tolerance = 16 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def graph(edges, rows, size, features=(), dtype=np.float32, seed=0):
    """Values, segment ids, gather and weights."""
    rng = np.random.default_rng(seed)

    def numbers(shape):
        real = rng.standard_normal(shape)
        if np.dtype(dtype).kind in "biu":
            return (real * 3).astype(np.int64).astype(dtype)
        imaginary = 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else 0
        return (real + imaginary).astype(dtype)

    ids, gather = rng.integers(0, size, edges), rng.integers(0, rows, edges)
    return numbers((rows, *features)), ids, gather, numbers(edges)
