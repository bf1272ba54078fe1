"""Saving fits as ``.npz`` files, without pickle.

The entry ``tablekit`` holds JSON: the format's version and the fit as a tree, whose leaves name the
other entries. The tree follows the fits' fields, so renaming one needs a new version and a step in
`load` that upgrades the older ones.
"""

import json
import os
import shutil
import stat
import uuid
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tablekit._core.fit import Fit
from tablekit.saving.tree import Reader, Writer

VERSION = 1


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
    writer, target = Writer(), Path(path).resolve()
    header = json.dumps({"version": VERSION, "fit": writer.node(fit)}).encode()
    # Written beside the target and renamed, so that a failure leaves the old file whole.
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: the folder {target.parent} does not exist")
    try:
        with _created_like(draft, target) as file:
            np.savez(file, tablekit=np.frombuffer(header, np.uint8), **writer.arrays)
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
                    return Reader(arrays).value(header["fit"])
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is not a whole tablekit fit: "
                "it is cut short, damaged or another kind of file"
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, and this tablekit reads up to "
        f"{VERSION}; upgrade tablekit"
    )
