"""The benchmarks' settings reach the baselines, and nothing else."""

import gc
import os

import pytest

from benchmarks.fairness import ALLOCATOR, BaselineProcess, print_settings


@pytest.fixture(autouse=True)
def _plain_shell(monkeypatch):
    for name in ALLOCATOR:
        monkeypatch.delenv(name, raising=False)


def test_only_a_baseline_has_them():
    with BaselineProcess() as process:
        assert {name: process.run(os.getenv, name) for name in ALLOCATOR} == ALLOCATOR
        assert process.run(gc.get_freeze_count)
        assert not ALLOCATOR.keys() & os.environ.keys()


def test_they_are_stated_and_refused_in_the_shell(capsys, monkeypatch):
    print_settings()
    assert "MALLOC_MMAP_MAX_=0" in capsys.readouterr().out
    monkeypatch.setenv("MALLOC_MMAP_MAX_", "0")
    with pytest.raises(SystemExit, match="unset MALLOC_MMAP_MAX_"):
        print_settings()
