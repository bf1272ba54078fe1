"""Hard inputs, through every fit that takes a table."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tablekit as tk

DECOMPOSITIONS = {
    "polish": tk.median_polish,
    "additive": tk.additive,
    "bilinear": tk.bilinear,
    "robust": lambda x: tk.bilinear(x, robust=True),
}
FITS = DECOMPOSITIONS | {
    "groups": lambda x: tk.median_polish_groups(x, np.arange(np.shape(x)[0]) % 2),
    "smooth": lambda x: tk.smooth_table(x, k=4),
}
every_fit = pytest.mark.parametrize("fitter", FITS.values(), ids=FITS)
every_function = pytest.mark.parametrize(
    "fitter", [*FITS.values(), tk.select_rank, tk.nonadditivity], ids=[*FITS, "rank", "tukey"]
)
every_decomposition = pytest.mark.parametrize("fitter", DECOMPOSITIONS.values(), ids=DECOMPOSITIONS)


def unaligned(x):
    out = np.zeros(x.nbytes + 1, np.uint8)[1:].view(float).reshape(x.shape)
    out[...] = x
    return out


FORMS = {
    "int32 near its maximum": lambda x: (2**31 - 200 + x).astype(np.int32),
    "uint8": lambda x: x.astype(np.uint8),
    "bool": lambda x: x > 40,
    "float16": lambda x: x.astype(np.float16),
    "float32": lambda x: x.astype(np.float32),
    "big-endian": lambda x: x.astype(">f8"),
    "masked": lambda x: np.ma.masked_greater(x.astype(int), 95),
    "negative strides": lambda x: x[::-1, ::-1],
    "reversed rows": lambda x: x[::-1],
    "every other": lambda x: x[:, ::2],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "lists": lambda x: x.tolist(),
    "nullable": lambda x: pd.DataFrame(x).astype("Int64").mask(x > 95),
    "objects": lambda x: pd.DataFrame(x).astype(object),
}


@pytest.fixture
def x(rng):
    return np.round(rng.uniform(0, 100, (14, 12)))


@every_fit
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.filterwarnings("ignore::tablekit.ConvergenceWarning")
def test_as_the_float64_copy(x, fitter, form):
    given = FORMS[form](x)
    plain = (
        given.to_numpy(float, na_value=np.nan)
        if hasattr(given, "iloc")
        else np.ma.array(given, float).filled(np.nan)
    )
    assert_allclose(fitter(given).residuals(), fitter(plain.copy()).residuals(), atol=1e-4)


@every_fit
def test_input_is_not_changed(x, fitter):
    x[2, 3] = np.nan
    before = x.copy()
    x.flags.writeable = False
    fitter(x).residuals()
    assert_array_equal(x, before)


@every_decomposition
def test_empty_rows_change_nothing(x, fitter):
    padded = np.full((100, 12), np.nan)
    padded[::7][:14] = x
    fit, expected = fitter(padded), fitter(x)
    assert_allclose(fit.row[::7][:14], expected.row, atol=1e-4)
    assert_allclose(fit.col, expected.col, atol=1e-4)
    assert np.isnan(fit.row).sum() == 86 and fit.n_components == 1


@every_function
@pytest.mark.parametrize("shape", [(6, 5), (400, 300)])
@pytest.mark.parametrize("bad", [np.inf, -np.inf])
def test_infinity_is_named(rng, fitter, shape, bad):
    frame = pd.DataFrame(rng.normal(size=shape), index=np.arange(shape[0]) + 1990)
    frame.iloc[3, 2] = bad
    with pytest.raises(ValueError, match="inf at row 1993, column 2"):
        fitter(frame)


@every_function
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.empty((0, 3)), "empty"),
        (np.full((4, 4), np.nan), "no observations"),
        (np.ones((4, 4), complex), "real numbers"),
        ([[1, 2], [3, "x"]], "'x' at position 1, 1"),
        (sparse.eye_array(4), "from_sparse"),
    ],
)
def test_unusable_tables(fitter, table, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fitter(table)


def test_ragged():
    with pytest.raises(ValueError, match="row 1"):
        tk.Table([[1, 2], [3]])


@pytest.mark.parametrize("fitter", [tk.additive, tk.median_polish, tk.smooth_table])
@pytest.mark.parametrize("table", [[[3.0]], [[1.0, 2.0, 3.0]], [[1.0], [2.0]]])
def test_trivial_tables(fitter, table):
    assert_allclose(fitter(table).fitted(), table)


@every_fit
@pytest.mark.parametrize("holes", [0, 0.1])
def test_a_large_offset(rng, fitter, holes):
    x = rng.normal(np.outer(np.linspace(-2, 2, 30), np.linspace(-2, 3, 20)))
    x[rng.random(x.shape) < holes] = np.nan
    assert_allclose(fitter(x + 1e8).residuals(), fitter(x).residuals(), atol=1e-4)


CSV = "site,1951,1956,1957\na,1,5,4\nb,2,3,9\nc,6,7,1\nd,4,4,2\n"


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (read(CSV), "'a' in column 'site'.*index_col"),
        (read(CSV.replace("5,4", "-,4"), index_col=0), "'-' in column '1956'.*na_values"),
        (read("a;b\n1,5;2\n3,1;4\n", sep=";"), "'1,5' in column 'a'.*decimal=','"),
        (read("a;b\n1;2\n3;4\n"), "sep=';'"),
        (read("Title,,\nsite,E01,E02\na,1,2\nb,3,5\n", index_col=0), "'E01'.*skiprows"),
        (read("Title,,\nsite,5mg,9mg\na,1,2\nb,3,5\n", index_col=0), "'5mg'.*skiprows"),
        (read(CSV.replace("5,4", "2.77*,4"), index_col=0), r"'2.77\*'.*strip the mark '\*'"),
        (read(CSV.replace("3,9", "3 [1],9"), index_col=0), r"strip the mark '\[1\]'"),
        (read("site,x\n1a,1\n1b,2\n"), "'1a'.*index_col"),
    ],
)
def test_text_columns_name_their_cure(frame, message):
    with pytest.raises(TypeError, match=message):
        tk.additive(frame)


def test_labels_and_totals_among_the_data_are_noticed():
    with pytest.warns(UserWarning, match="'Year'.*index_col"):
        tk.additive(read("Year,a,b\n2001,1,5\n2002,4,3\n2005,2,2\n"))
    with pytest.warns(UserWarning, match="header="):
        tk.additive(read("A title,,,\n" + CSV, index_col=0))
    with pytest.warns(UserWarning, match="row 'Total'"):
        tk.additive(read(CSV + "Total,13,19,16\n", index_col=0))


@pytest.mark.parametrize("fitter", [*DECOMPOSITIONS.values(), lambda x: tk.smooth_table(x, k=3)])
@pytest.mark.filterwarnings("ignore::tablekit.ConvergenceWarning")
def test_spreadsheet_padding(fitter):
    text = "age,1951,1956,1957\n1,1,5,4\n2,2,3,9\n3,6,7,1\n4,4,4,2\n"
    padded = read(text.replace("\n", ",,\n") + ",,,,,\n,,,,,\n", index_col=0)
    pd.testing.assert_frame_equal(
        fitter(padded).residuals(), fitter(read(text, index_col=0)).residuals()
    )


@pytest.mark.parametrize("fitter", [tk.additive, tk.bilinear, tk.smooth_table])
def test_weights_align_by_label(rng, x, fitter):
    frame, weights = pd.DataFrame(x), pd.DataFrame(rng.uniform(0.1, 3, x.shape))
    expected = fitter(x, weights=weights.to_numpy()).fitted()
    assert_allclose(
        fitter(frame, weights=weights.iloc[::-1, rng.permutation(12)]).fitted(), expected
    )
    with pytest.raises(ValueError, match="weights lacks the label 0"):
        fitter(frame, weights=weights[1:])
    with pytest.raises(ValueError, match="full shape"):
        fitter(frame, weights=np.ones(12))
    with pytest.raises(ValueError, match="weights has -1 at row 0, column 0"):
        fitter(frame, weights=-np.ones(x.shape))


class Unreadable(np.ndarray):
    chunks = (6, 6)

    def __getitem__(self, index):
        raise AssertionError("the data were read")


UNREAD = np.ones((6, 6)).view(Unreadable)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tk.bilinear(UNREAD, robust=True, family="poisson"), "robust"),
        (lambda: tk.smooth_table(UNREAD, robust=True, family="gamma"), "robust"),
        (lambda: tk.bilinear(UNREAD, exposure=UNREAD), "count family"),
        (lambda: tk.smooth_table(UNREAD, exposure=UNREAD, family="binomial"), "count family"),
        (lambda: tk.smooth_table(UNREAD, theta=1), "negative_binomial"),
        (
            lambda: tk.median_polish(tk.Table(np.ones((2, 2)), weights=np.full((2, 2), 2))),
            "0 and 1",
        ),
        (lambda: tk.additive(tk.Table(UNREAD, weights=UNREAD), weights=UNREAD), "its own"),
        (lambda: tk.smooth_table(UNREAD, bases=tk.PSpline(), penalty="knots"), "penalty="),
        (lambda: tk.smooth_table(UNREAD, method="gcv", solver="iterative"), "gcv"),
        (lambda: tk.smooth_table(UNREAD, k=7), "6 distinct"),
        (
            lambda: tk.smooth_table(np.eye(5), bases=tk.Whittaker()).predict(derivative=1),
            "derivative",
        ),
        (lambda: tk.smooth_table(np.eye(5), bases=tk.Factor()).to_scipy(), "to_scipy"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
