"""What `make` asks conda for, on machines that are made up of small scripts."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def make_environment(folder, machine, driver, *arguments, kernel="6.8.0-generic"):
    """The packages asked for, and the CUDA version that the solver was told of."""
    tools, environment = folder / "tools", folder / (".env-detectron2" if "DETECTRON2=1" in arguments else ".env")
    tools.mkdir()
    scripts = {
        "uname": f'[ "$1" = -r ] && echo {kernel} || echo {machine}',
        "nvidia-smi": "echo GPU 0" if driver else "exit 9",
        "micromamba": 'printf %s "$CONDA_OVERRIDE_CUDA" > hint',
    }
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    for name in ("Makefile", "environment.yml", "environment-detectron2.yml", "setup.cfg"):
        shutil.copy(ROOT / name, folder)
    environment.mkdir()
    shutil.copy(ROOT / "setup.cfg", environment / ".setup")  # so that pip is not run
    # Nothing else is passed on: under `make test`, MAKEFLAGS would name the real environment.
    subprocess.run(["make", "env", *arguments], cwd=folder, env={"PATH": f"{tools}:{os.environ['PATH']}"}, check=True)
    listed = (folder / "build/environment.yml").read_text().partition("dependencies:")[2].splitlines()
    return {line.removeprefix("  - ") for line in listed if line.startswith("  - ")}, (folder / "hint").read_text()


@pytest.mark.parametrize(
    ("machine", "driver", "arguments", "expected", "hint"),
    [
        ("x86_64", False, [], "detectron2=*=cpu*", ""),
        ("x86_64", True, [], "detectron2=*=cuda*", ""),
        ("x86_64", False, ["CUDA=1"], "detectron2=*=cuda*", "12.9"),
        ("aarch64", False, [], "detectron2=*=cpu*", ""),
        ("aarch64", True, ["CUDA=0"], "detectron2=*=cpu*", ""),
        ("aarch64", True, [], "torchvision=*=cuda*", ""),
        ("aarch64", False, ["CUDA=1"], "torchvision=*=cuda*", "12.9"),
    ],
)
def test_each_machine_asks_for_builds_that_exist(tmp_path, machine, driver, arguments, expected, hint):
    packages, told = make_environment(tmp_path, machine, driver, "DETECTRON2=1", *arguments)
    assert {name for name in packages if name.startswith(("detectron2", "torchvision"))} == {expected}
    assert any(name.startswith("pytorch>=") for name in packages)
    assert told == hint


@pytest.mark.parametrize(("kernel", "own"), [("5.15.148-tegra", True), ("6.8.12-tegra", False), ("5.15.0-arm", False)])
def test_a_jetson_with_cuda_12_gets_its_own_builds(tmp_path, kernel, own):
    packages, _ = make_environment(tmp_path, "aarch64", True, "DETECTRON2=1", kernel=kernel)
    assert "torchvision=*=cuda*" in packages
    assert ("arm-variant=*=tegra" in packages) == own


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_usual_environment_has_the_projects_python_and_leaves_torch_to_pip(tmp_path, machine):
    packages, _ = make_environment(tmp_path, machine, True)
    assert packages == {f"python={(ROOT / '.python-version').read_text().strip()}", "pip"}
