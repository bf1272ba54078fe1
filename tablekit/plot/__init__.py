"""Pictures of tables and fits. Each function takes ``ax=`` and returns its axes.

Matplotlib is imported when the first picture is drawn.
"""

from tablekit.plot._biplot import biplot
from tablekit.plot._diagnostic import diagnostic
from tablekit.plot._profile import profile
from tablekit.plot._residuals import residuals
from tablekit.plot._surface import surface

__all__ = ["biplot", "diagnostic", "profile", "residuals", "surface"]
