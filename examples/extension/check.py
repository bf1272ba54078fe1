"""The extension gives the answers of tablekit's Python interface."""

import numpy as np
import plates
from numpy.testing import assert_allclose

import tablekit as tk

plate = np.random.default_rng(0).normal(size=(12, 12))
residuals = tk.median_polish(plate).residuals()
assert_allclose(plates.b_scores(plate), residuals / np.median(np.abs(residuals)), atol=1e-12)

band = plate[:2, :5]
assert_allclose(plates.square_band(band.T.copy()).T, tk.linalg.kron_band([band, band]))

solver = tk.linalg.KroneckerSolver([np.eye(12)] * 2, [np.diff(np.eye(12), 2, axis=0)] * 2)
expected = tk.smooth_table(plate, bases=tk.Whittaker(), lam=3.0).fitted()
plates.smooth_square(solver.vectors[0], solver.values[0], 3.0, plate)
assert_allclose(plate, expected, atol=1e-12)
print("the extension works")
