"""Passes over long data, and the small systems that each level of a table solves."""

from libc.math cimport sqrt
from libc.stdint cimport int32_t

import numpy as np

cdef enum:
    CHUNK = 1024
    MAX_AXES = 64


cdef struct Model:
    # The effects of some axes and, for two axes, the product of their factors (levels x rank).
    Py_ssize_t n_axes, rank
    const int32_t* codes[MAX_AXES]
    const double* effects[MAX_AXES]
    const double* left
    const double* right


cdef Model model_of(codes, effects, factors):
    cdef Model model
    cdef const int32_t[::1] code
    cdef const double[::1] effect
    cdef const double[:, ::1] left, right
    model.n_axes, model.rank = len(codes), 0
    for axis in range(model.n_axes):
        code = codes[axis]
        model.codes[axis], model.effects[axis] = &code[0], NULL
        if effects[axis] is not None:
            effect = effects[axis]
            model.effects[axis] = &effect[0]
    if factors:
        left, right = factors
        model.rank, model.left, model.right = left.shape[1], &left[0, 0], &right[0, 0]
    return model


cdef inline void subtract_model(const Model* model, Py_ssize_t start, Py_ssize_t n,
                                double* values) noexcept nogil:
    cdef Py_ssize_t axis, i, k, rank = model.rank
    cdef const int32_t* code
    cdef const double* effect
    for axis in range(model.n_axes):
        code, effect = model.codes[axis] + start, model.effects[axis]
        for i in range(n if effect else 0):
            values[i] -= effect[code[i]]
    for k in range(rank):
        for i in range(n):
            values[i] -= (model.left[model.codes[0][start + i] * rank + k]
                          * model.right[model.codes[1][start + i] * rank + k])


def evaluate(const double[::1] values, codes, effects, factors, double[::1] out):
    """Write `values` less the model to `out`; with no values, the model itself."""
    cdef Model model = model_of(codes, effects, factors)
    cdef Py_ssize_t chunk, start, i, n, total = out.shape[0]
    cdef bint residual = values is not None
    with nogil:
        for chunk in range((total + CHUNK - 1) // CHUNK):
            start = chunk * CHUNK
            n = min(CHUNK, total - start)
            for i in range(start, start + n):
                out[i] = values[i] if residual else 0
            subtract_model(&model, start, n, &out[start])
            for i in range(start, start if residual else start + n):
                out[i] = -out[i]


cdef inline void scatter(const double* amounts, Py_ssize_t n, const int32_t* own,
                         const int32_t* other, const double* features, Py_ssize_t width,
                         double* out) noexcept nogil:
    cdef Py_ssize_t i, f
    if not features:
        for i in range(n * width):
            out[own[i]] += amounts[i]
        return
    for i in range(n):
        for f in range(width):
            out[own[i] * width + f] += amounts[i] * features[other[i] * width + f]


def exchange(const int32_t[::1] own, const int32_t[::1] other, const double[::1] effect,
             const double[::1] weights, double[::1] out):
    """``out[own] -= weights * effect[other]``: `project`, for a step of a two-way fit."""
    cdef Py_ssize_t i
    cdef bint weighted = weights is not None
    with nogil:
        for i in range(own.shape[0]):
            out[own[i]] -= weights[i] * effect[other[i]] if weighted else effect[other[i]]


def project(const double[::1] values, const double[::1] weights, codes, effects, factors,
            targets, bint data):
    """As `dense.project`, for long data. Returns the sum of ``w * r * r``, and the count.

    A target is (axis, features or None for ones, out, whether to sum weights alone).
    Features belong to the levels of the other of two axes; they and `out` have a row per level.
    """
    cdef Model model = model_of(codes, effects, factors)
    cdef Py_ssize_t chunk, start, i, t, n, count = 0
    cdef Py_ssize_t total = values.shape[0], n_targets = len(targets)
    cdef double pulls[CHUNK]
    cdef double precisions[CHUNK]
    cdef double squares = 0, value
    cdef const double[:, ::1] features
    cdef double[:, ::1] out
    cdef int axes[2 * MAX_AXES]
    cdef bint alone[2 * MAX_AXES]
    cdef Py_ssize_t widths[2 * MAX_AXES]
    cdef const double* inputs[2 * MAX_AXES]
    cdef double* outputs[2 * MAX_AXES]
    cdef bint weighted = weights is not None
    for t in range(n_targets):
        axes[t], features, out, alone[t] = targets[t]
        inputs[t], outputs[t], widths[t] = NULL, &out[0, 0], out.shape[1]
        if features is not None:
            inputs[t] = &features[0, 0]
    with nogil:
        for chunk in range((total + CHUNK - 1) // CHUNK):
            start = chunk * CHUNK
            n = min(CHUNK, total - start)
            for i in range(n):
                pulls[i] = values[start + i] if data else 0
            subtract_model(&model, start, n, pulls)
            for i in range(n):
                if values[start + i] == values[start + i]:
                    precisions[i], value = weights[start + i] if weighted else 1, pulls[i]
                    pulls[i] = precisions[i] * value
                    squares += pulls[i] * value
                    count += 1
                else:
                    pulls[i] = precisions[i] = 0
            for t in range(n_targets):
                scatter(&precisions[0] if alone[t] else &pulls[0], n, model.codes[axes[t]] + start,
                        model.codes[axes[t] == 0] + start if inputs[t] else NULL, inputs[t],
                        widths[t], outputs[t])
    return squares, count


def solve_levels(const double[:, :] packed, const double[::1] ridge, const double[:, :] rhs):
    """Solve each level's system: column i of `packed` is its lower triangle, row by row.

    `ridge` is added to the diagonal. A direction that a level's data leave open gets zero.
    """
    cdef Py_ssize_t size = rhs.shape[0], level, i, j, k, place
    cdef double[:, ::1] out = np.empty((size, rhs.shape[1])), lower = np.empty((size, size))
    cdef double[::1] x = np.empty(size), inverse = np.empty(size)
    cdef double value
    with nogil:
        for level in range(rhs.shape[1]):
            place = 0
            for i in range(size):
                for j in range(i + 1):
                    value = packed[place, level] + (ridge[i] if i == j else 0)
                    for k in range(j):
                        value -= lower[i, k] * lower[j, k]
                    if j < i:
                        lower[i, j] = value * inverse[j]
                    else:
                        inverse[i] = 1 / sqrt(value) if value > 1e-12 * packed[place, level] else 0
                    place += 1
                value = rhs[i, level]
                for k in range(i):
                    value -= lower[i, k] * x[k]
                x[i] = value * inverse[i]
            for i in range(size - 1, -1, -1):
                value = x[i]
                for k in range(i + 1, size):
                    value -= lower[k, i] * x[k]
                out[i, level] = x[i] = value * inverse[i]
    return out.base
