"""Fit two small tables, a field trial and a large surface. The pictures go to demo-output/."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cbook import get_sample_data

import tablekit as tk

OUTPUT = Path("demo-output")


def save(figure, name):
    path = OUTPUT / f"{name}.png"
    figure.savefig(path, dpi=120)
    plt.close(figure)
    print(f"\nSaved {path}\n")


def decompose(name, title, table):
    fit = tk.bilinear(table)
    print(f"== {title} ==\n\n{fit.summary()}")
    figure, axes = plt.subplots(2, 2, figsize=(13, 9), layout="constrained")
    figure.suptitle(title)
    tk.plot.profile(table, ax=axes[0, 0]).set_title("Profile")
    tk.plot.profile(table, standardize=True, ax=axes[0, 1]).set_title("Standardized profile")
    tk.plot.residuals(tk.additive(table), ax=axes[1, 0]).set_title("What the additive fit misses")
    tk.plot.biplot(fit, ax=axes[1, 1]).set_title("The bilinear term")
    save(figure, name)


def field_trial():
    trial = tk.datasets.serpentine()
    terms = [tk.te("row", "col"), tk.re("gen"), tk.re("row"), tk.re("col")]
    fit = tk.gam(trial, "yield", terms)
    print(f"== A wheat trial in an uneven field ==\n\n{fit.summary()}")
    varieties = fit["re(gen)"]
    means = varieties.means()
    best = np.argsort(-means.mean)[:5]
    print(
        f"\nThe best varieties, adjusted for the field (heritability {varieties.heritability:.2f})"
    )
    print(tk.Report({name: column[best] for name, column in means.columns.items()}))
    figure, axes = plt.subplots(2, 2, figsize=(13, 9), layout="constrained")
    figure.suptitle("Wheat yield: the field's trend, the varieties, and what the machines left")
    tk.plot.terms(fit, ax=axes.ravel())
    save(figure, "field-trial")


def smooth_elevation():
    with get_sample_data("jacksboro_fault_dem.npz") as sample:
        elevation = sample["elevation"]
    # Terrain has detail at every scale, so how much of it to keep is a choice.
    fit = tk.smooth_table(elevation, k=60)
    print(f"== Elevation ==\n\n{fit.summary()}")
    figure, axes = plt.subplots(1, 3, figsize=(15, 4), layout="constrained")
    tk.plot.surface(elevation, ax=axes[0]).set(title="Elevation", aspect="equal")
    tk.plot.surface(fit, ax=axes[1]).set(title="Smoothed", aspect="equal")
    tk.plot.residuals(fit, ax=axes[2]).set(title="Residuals", aspect="equal")
    save(figure, "elevation")


if __name__ == "__main__":
    plt.switch_backend("Agg")
    OUTPUT.mkdir(exist_ok=True)
    decompose("temperatures", "City temperatures", tk.datasets.city_temperatures())
    decompose("phones", "Telephones, on a log scale", np.log(tk.datasets.phones()))
    field_trial()
    smooth_elevation()
