"""Print pip constraints that hold each dependency at the lowest version that we allow."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in [*project["dependencies"], *project["optional-dependencies"]["test"]]:
    bound = re.match(r"([\w-]+)>=([\d.]+)", requirement)
    if bound is None:
        raise SystemExit(f"{requirement} has no lower bound")
    print(f"{bound[1]}=={bound[2]}")
