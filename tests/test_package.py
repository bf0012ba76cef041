"""What is installed, and what it loads."""

import configparser
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import regionfeat
from tests.builders import make_regions, make_store
from tests.processes import modules_loaded_by

ROOT = Path(__file__).parent.parent
FOLDERS = ("data", "extract", "graphs", "pipelines", "train")


def own_files():
    """Those of `regionfeat/` itself, and not of the folders that it links to."""
    files = (Path(folder, name) for folder, _, names in os.walk(ROOT / "regionfeat") for name in names)
    return [path.relative_to(ROOT) for path in files if "__pycache__" not in path.parts]


def test_the_package_list_is_complete():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    inner = [path.parent.relative_to(ROOT).parts for name in FOLDERS for path in (ROOT / name).rglob("__init__.py")]
    expected = {".".join(("regionfeat", *parts)) for parts in inner}
    expected |= {".".join(path.parent.parts) for path in own_files() if path.name == "__init__.py"}
    assert set(setup["options"]["packages"].split()) == expected


def test_the_wheel_holds_every_module_under_one_name(tmp_path):
    pytest.importorskip("build")
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "regionfeat-demo")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignored)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source], check=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    expected = {f"regionfeat/{path.relative_to(ROOT)}" for name in FOLDERS for path in (ROOT / name).rglob("*.py")}
    expected |= set(map(str, own_files()))
    expected |= {f"regionfeat/{path.relative_to(ROOT)}" for path in ROOT.glob("graphs/relations/builtin/[!.]*")}
    assert {name for name in names if name.startswith("regionfeat/")} == expected


def test_every_public_name_is_documented():
    assert [name for name in regionfeat.__all__ if not getattr(regionfeat, name).__doc__] == []


def test_help_and_reading_load_no_torch(tmp_path):
    store = str(make_store(tmp_path / "store", [make_regions("x")]))
    code = f"""
from regionfeat.cli import main
for arguments in (["--help"], ["train", "--help"], ["inspect", {store!r}], ["find", {store!r}, "dog"]):
    main(arguments, standalone_mode=False)
regionfeat.open_store({store!r})["x"]"""
    assert not modules_loaded_by(code) & {"torch", "apache_beam", "spacy"}


def test_training_loads_no_pipeline_library():
    loaded = modules_loaded_by("regionfeat.train_head, regionfeat.evaluate_run")
    assert not loaded & {"apache_beam", "spacy", "detectron2", "torchvision"}


def test_an_optimisers_step_loads_no_compiler():
    code = """
import torch
from regionfeat.train.engine.optimizers import Optimizer
(weight := torch.ones(2, requires_grad=True)).sum().backward()
Optimizer("adam", [weight]).step(0.1)"""
    assert "sympy" not in modules_loaded_by(code)  # which only torch's compiler needs


def test_the_gpu_benchmark_needs_only_torch_and_torchvision():
    loaded = modules_loaded_by(f"sys.path.append({str(ROOT)!r}); import benchmarks.gpu; regionfeat.Extractor")
    assert not loaded & {"apache_beam", "detectron2", "lmdb", "pyarrow", "xxhash", "huggingface_hub", "safetensors"}


def test_a_command_that_has_loaded_torchs_compiler_ends_quietly():
    code = """
from regionfeat.pipelines.runners.process_tuning import load_torch_for_heads, tune_own_process
tune_own_process()
load_torch_for_heads()
import torchvision"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr == ""
