"""Rows that each combine two observations, which is what whitening a series makes of them.

Pair t is ``own[t]`` times row ``later[t]``, plus ``carried[t]`` times row ``earlier[t]``.
"""

from libc.math cimport exp, fabs, fmod, log, rint, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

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


cdef struct Cubics:  # sums over pairs that lie between the same two knots
    double gram[4][4]
    double rhs[4]


cdef inline void add_cubic(Cubics* sums, const double* later, const double* earlier, double own,
                           double carried, double amount) noexcept nogil:
    cdef double entries[4]
    cdef Py_ssize_t p, q
    for p in range(4):
        entries[p] = own * later[p] + carried * earlier[p]
        sums.rhs[p] += amount * entries[p]
    for p in range(4):
        for q in range(4):
            sums.gram[p][q] += entries[p] * entries[q]


cdef inline double kept_across(double rho, double log_size, double step) noexcept nogil:
    cdef double size = exp(step * log_size) if rho else 0
    return -size if rho < 0 and fmod(rint(step), 2) else size


def decay(double rho, const double[:] steps):
    """The correlation across gaps. A negative one changes sign at each whole step."""
    cdef double[::1] out = np.empty(steps.shape[0])
    cdef double log_size = log(fabs(rho))
    cdef Py_ssize_t t
    with nogil:
        for t in range(steps.shape[0]):
            out[t] = kept_across(rho, log_size, steps[t])
    return out.base


def whitened(double rho, const double[::1] steps, const Py_ssize_t[::1] later):
    """The rest of the pairs that give what is new in some rows. A series starts at a step of 0."""
    cdef Py_ssize_t n = later.shape[0], t
    cdef Py_ssize_t[::1] earlier = np.empty(n, np.intp)
    cdef double[::1] own = np.empty(n), carried = np.empty(n)
    cdef double log_size = log(fabs(rho)), step = 0, kept = 0, stretch = 1
    with nogil:
        for t in range(n):
            if steps[later[t]] != step:
                step = steps[later[t]]
                kept = kept_across(rho, log_size, step) if step else 0
                stretch = 1 / sqrt(1 - kept * kept)
            earlier[t], own[t], carried[t] = later[t] - (step > 0), stretch, -kept * stretch
    return earlier.base, own.base, carried.base


def combined(const double[:, :] values, const Py_ssize_t[::1] later, const Py_ssize_t[::1] earlier,
             const double[::1] own, const double[::1] carried):
    """The pairs of each row's entries."""
    cdef double[:, ::1] out = np.empty((values.shape[0], later.shape[0]))
    cdef Py_ssize_t i, t
    with nogil:
        for i in range(values.shape[0]):
            for t in range(later.shape[0]):
                out[i, t] = own[t] * values[i, later[t]] + carried[t] * values[i, earlier[t]]
    return out.base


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
    cdef Py_ssize_t n = later.shape[0], t = 0, j, q, a, b, line, place
    cdef Cubics sums
    with nogil:
        while t < n:
            a, b, line = later[t], earlier[t], lines[t]
            place = first[a]
            if width == 4 and first[b] == place and place + 4 <= size:
                memset(&sums, 0, sizeof(sums))
                while t < n and lines[t] == line and first[later[t]] == place == first[earlier[t]]:
                    add_cubic(&sums, &values[later[t], 0], &values[earlier[t], 0], own[t],
                              carried[t], amounts[t])
                    t += 1
                for j in range(4):
                    rhs[line, place + j] += sums.rhs[j]
                    for q in range(j, 4):
                        gram[line, place + j, q - j] += sums.gram[j][q]
                continue
            for j in range(width):
                places[j], places[width + j] = (first[a] + j) % size, (first[b] + j) % size
                entries[j], entries[width + j] = own[t] * values[a, j], carried[t] * values[b, j]
            for j in range(2 * width):
                rhs[line, places[j]] += amounts[t] * entries[j]
            add_scattered(&places[0], &entries[0], 2 * width, &gram[line, 0, 0], size, reach)
            t += 1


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
