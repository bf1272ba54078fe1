# Union-find over the levels of a table. A level that no cell has touched holds UNSEEN.

from simd cimport real

cdef enum:
    UNSEEN = -1


cdef inline Py_ssize_t find_root(Py_ssize_t* parent, Py_ssize_t level) noexcept nogil:
    if parent[level] == UNSEEN:
        parent[level] = level
    while parent[level] != level:
        parent[level] = parent[parent[level]]
        level = parent[level]
    return level


cdef inline bint join(Py_ssize_t* parent, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    """Put two levels in one tree. Returns whether they were apart."""
    a, b = find_root(parent, a), find_root(parent, b)
    parent[max(a, b)] = min(a, b)
    return a != b


cdef inline void join_matrix(const real* x, Py_ssize_t n_rows, Py_ssize_t n_columns,
                             Py_ssize_t stride, Py_ssize_t step,
                             Py_ssize_t* parent) noexcept nogil:
    """Link the levels of each cell that is not NaN. Columns come first in `parent`."""
    cdef Py_ssize_t i, j, first, apart = n_columns
    for i in range(n_columns + n_rows):
        parent[i] = UNSEEN
    for i in range(n_rows):
        first = -1
        for j in range(n_columns):
            if x[i * stride + j * step] != x[i * stride + j * step]:
                continue
            if first < 0:
                first = j
                join(parent, j, n_columns + i)
            else:
                apart -= join(parent, j, first)
            # Once all columns are linked, one cell places a row.
            if apart == 1:
                break


cdef inline Py_ssize_t count_roots(const Py_ssize_t* parent, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t level, roots = 0
    for level in range(n):
        roots += parent[level] == level
    return roots
