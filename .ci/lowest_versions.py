"""Print a pip constraints file that pins each runtime dependency to its lower bound in pyproject.toml."""

import re
import tomllib
from pathlib import Path

DEVELOPMENT_EXTRAS = {"test", "benchmark", "lint", "docs"}

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
requirements = project["dependencies"]
for extra, extra_requirements in project["optional-dependencies"].items():
    if extra not in DEVELOPMENT_EXTRAS:
        requirements += extra_requirements

for requirement in requirements:
    if not requirement.startswith(f"{project['name']}["):
        match = re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)
        if not match:
            raise SystemExit(f"the requirement {requirement} in pyproject.toml has no lower bound")
        print(f"{match[1]}=={match[2]}")
