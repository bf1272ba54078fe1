"""Saving fits as ``.npz`` files, without pickle. ``docs/format.md`` gives the schema."""

import json
import os
import shutil
import stat
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.fit import Fit
from tablekit.models.results.gam import GamFit
from tablekit.models.results.smooth import SmoothFit
from tablekit.models.results.thin_plate import ThinPlateFit
from tablekit.saving import document, format1, gams, smooths, tables
from tablekit.saving.document import Codec, Members
from tablekit.tables.fit import TableFit
from tablekit.tables.polish.grouped_fit import GroupedFit

VERSION = 2
FITS: Mapping[str, Codec[Fit]] = {
    "gam": Codec(GamFit, gams.write_gam, gams.read_gam),
    "table": Codec(TableFit, tables.write_table, tables.read_table),
    "grouped": Codec(GroupedFit, tables.write_grouped, tables.read_grouped),
    "smooth": Codec(SmoothFit, smooths.write_surface, smooths.read_smooth),
    "thin_plate": Codec(ThinPlateFit, smooths.write_surface, smooths.read_thin_plate),
}
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)


def _created_like(path: Path, model: Path) -> BinaryIO:
    """A new file that is never open to more people than the one that it will replace."""
    if not model.exists():
        return path.open("xb")
    file = open(path, "xb", opener=partial(os.open, mode=0o600))  # noqa: SIM115
    status = model.stat()
    mode = stat.S_IMODE(status.st_mode)
    if status.st_gid != path.stat().st_gid:
        try:
            shutil.chown(path, group=status.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # those rights were another group's
    path.chmod(mode)
    return file


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, Array] = {}
    saved = document.packed(document.write_kind(FITS, fit), "fit", arrays)
    header = json.dumps({"version": VERSION, "fit": saved}).encode()
    target = Path(path).resolve()
    # Written beside the target and renamed, so that a failure leaves the old file whole.
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: the folder {target.parent} does not exist")
    try:
        with _created_like(draft, target) as file:
            np.savez(file, tablekit=np.frombuffer(header, np.uint8), **arrays)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a fit that its ``save`` method wrote, in this or any earlier release.

    The fit comes without its data: pass those to the methods that need them, such as
    ``residuals(data)``.

    Examples
    --------
    >>> tk.additive([[1, 2], [3, 4]]).save("fit.npz")
    >>> tk.load("fit.npz").row
    array([-1.,  1.])
    """
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["tablekit"].tobytes())
                if header["version"] <= VERSION:
                    opened = format1.upgrade if header["version"] == 1 else document.unpacked
                    saved = cast(Members, opened(header["fit"], arrays))
                    return document.read_kind(FITS, saved, "fit")
        except document.UnknownKind as error:
            raise ValueError(
                f"{path} has {error}, which this tablekit does not know; upgrade tablekit"
            ) from None
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a whole tablekit fit: "
                "it is cut short, damaged or another kind of file"
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, and this tablekit reads up to "
        f"{VERSION}; upgrade tablekit"
    )
