"""Print pip constraints that pin each lower bound in pyproject.toml to exactly that release."""

import re
import tomllib
from itertools import chain
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
requirements = chain(
    settings["build-system"]["requires"],
    settings["project"]["dependencies"],
    *settings["project"]["optional-dependencies"].values(),
)
for requirement in requirements:
    # A constraint cannot name extras.
    print(re.sub(r"\[.*\]", "", requirement).replace(">=", "=="))
