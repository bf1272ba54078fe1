"""Rows that each combine two observations, which is what whitening a series makes of them.

Pair t is ``own[t]`` times row ``later[t]``, plus ``carried[t]`` times row ``earlier[t]``.
"""

from libc.stdint cimport int32_t

import numpy as np


cdef inline void add_scattered(const Py_ssize_t* places, const double* entries, Py_ssize_t count,
                               double* gram, Py_ssize_t size, Py_ssize_t band) noexcept nogil:
    cdef Py_ssize_t p, q, low, offset
    for p in range(count):
        gram[places[p] * band] += entries[p] * entries[p]
        for q in range(p):
            low = min(places[p], places[q])
            offset = max(places[p], places[q]) - low
            if offset >= band:  # they meet round the end of a cycle
                low, offset = low + offset, size - offset
            gram[low * band + offset] += (1 if offset else 2) * entries[p] * entries[q]


cdef inline void add_run(const double* entries, Py_ssize_t count, double amount, double* gram,
                         double* rhs, Py_ssize_t band) noexcept nogil:
    cdef Py_ssize_t p, q
    for p in range(count):
        rhs[p] += amount * entries[p]
        for q in range(p, count):
            gram[p * band + q - p] += entries[p] * entries[q]


def band(const Py_ssize_t[::1] first, const double[:, ::1] values, const Py_ssize_t[::1] later,
         const Py_ssize_t[::1] earlier, const double[::1] own, const double[::1] carried,
         const double[::1] amounts, const Py_ssize_t[::1] lines, double[:, :, ::1] gram,
         double[:, ::1] rhs):
    """For one axis's `splines` rows, add each pair's square to its line's band in `gram`, and the
    pair times its amount to `rhs`. The band must be wide enough for every pair.
    """
    cdef Py_ssize_t width = values.shape[1], size = gram.shape[1], reach = gram.shape[2]
    cdef Py_ssize_t[::1] places = np.empty(2 * width, np.intp)
    cdef double[::1] entries = np.empty(2 * width)
    cdef Py_ssize_t t, j, a, b, line
    with nogil:
        for t in range(later.shape[0]):
            a, b, line = later[t], earlier[t], lines[t]
            if first[a] == first[b] and first[a] + width <= size:
                for j in range(width):
                    entries[j] = own[t] * values[a, j] + carried[t] * values[b, j]
                add_run(&entries[0], width, amounts[t], &gram[line, first[a], 0],
                        &rhs[line, first[a]], reach)
                continue
            for j in range(width):
                places[j], places[width + j] = (first[a] + j) % size, (first[b] + j) % size
                entries[j], entries[width + j] = own[t] * values[a, j], carried[t] * values[b, j]
            for j in range(2 * width):
                rhs[line, places[j]] += amounts[t] * entries[j]
            add_scattered(&places[0], &entries[0], 2 * width, &gram[line, 0, 0], size, reach)


def strips(const int32_t[:, ::1] firsts, const double[:, :, ::1] values,
           const Py_ssize_t[::1] later, const Py_ssize_t[::1] earlier, const double[::1] own,
           const double[::1] carried, const Py_ssize_t[::1] copies):
    """The pairs of some rows of `strips`.

    A strip has two `copies`, side by side; or one, if it has the same place in both rows.
    """
    cdef Py_ssize_t n = later.shape[0], count = np.sum(copies), t, s, j, a, b, slot
    cdef int32_t[:, ::1] places = np.empty((n, count), np.int32)
    cdef double[:, :, ::1] out = np.empty((n, count, 4))
    with nogil:
        for t in range(n):
            a, b, slot = later[t], earlier[t], 0
            for s in range(firsts.shape[1]):
                places[t, slot] = firsts[a, s]
                if copies[s] == 1:
                    for j in range(4):
                        out[t, slot, j] = own[t] * values[a, s, j] + carried[t] * values[b, s, j]
                else:
                    places[t, slot + 1] = firsts[b, s]
                    for j in range(4):
                        out[t, slot, j] = own[t] * values[a, s, j]
                        out[t, slot + 1, j] = carried[t] * values[b, s, j]
                slot += copies[s]
    return places.base, out.base
