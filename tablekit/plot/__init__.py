"""Pictures of tables and fits. Each function takes ``ax=`` and returns its axes.

Matplotlib is imported when the first picture is drawn.
"""

from tablekit.plot._biplot import biplot
from tablekit.plot._check import check
from tablekit.plot._diagnostic import diagnostic
from tablekit.plot._profile import profile
from tablekit.plot._residuals import residuals
from tablekit.plot._surface import surface
from tablekit.plot._terms import terms

__all__ = ["biplot", "check", "diagnostic", "profile", "residuals", "surface", "terms"]
