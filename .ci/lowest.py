"""Print pip's requirements for the lowest versions that pyproject.toml declares."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOOLS = {"all", "dev", "lint", "real", "test"}  # extras that are not for users


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = set((ROOT / "constraints.txt").read_text().splitlines())
    groups = {"": project["dependencies"], **project["optional-dependencies"]}
    for extra, requirements in groups.items():
        if extra in TOOLS:
            continue
        lowest = [requirement.split(",")[0].replace(">=", "==") for requirement in requirements]
        if unbounded := [requirement for requirement in lowest if "==" not in requirement]:
            raise SystemExit(f"pyproject.toml declares no lower bound for {', '.join(unbounded)}.")
        if extra and lowest[0] in pins:  # the whole suite has run on that very version
            continue
        for requirement in lowest:
            if requirement.startswith("torch=="):  # older builds are gigabytes
                requirement = next(pin for pin in pins if pin.startswith("torch=="))
            print(requirement)


if __name__ == "__main__":
    main()
