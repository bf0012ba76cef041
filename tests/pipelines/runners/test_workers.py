"""Jobs on one worker, on a local Dask cluster and on the user's, and what happens when those die or are stopped."""

import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from unittest import mock

import psutil
import pyarrow.parquet as pq
import pytest

import regionfeat
from benchmarks import trivial
from regionfeat.data.errors import RegionfeatError
from regionfeat.extract.images.sources import find_images
from regionfeat.extract.recipe import Recipe
from regionfeat.extract.settings import ExtractionSettings
from regionfeat.graphs.relations.source import RelationSource
from regionfeat.pipelines.extract.job import ExtractJob
from regionfeat.pipelines.extract.supervisor import Supervisor
from regionfeat.pipelines.extract.units import Unit
from regionfeat.pipelines.runners.worker_process import WorkerProcess
from tests.builders import coco_name, make_regions, make_store, write_cocoqa
from tests.pipelines import jobs


@pytest.fixture
def out(tmp_path):
    return tmp_path / "store"


def loads(tmp_path):
    return [line.split() for line in (tmp_path / "loads").read_text().splitlines()]


@pytest.mark.parametrize("workers", [[], ["--workers", 2]])
def test_an_image_that_kills_its_worker_costs_no_other(scripted, unbroken, images, out, workers):
    expected, _ = unbroken()
    (images / "00021.jpg").write_text("crash")
    status, printed = jobs.finish(jobs.start(*scripted, "--out", out, *workers))
    stored, [failure] = jobs.contents(out)
    assert (status, failure.id, "kills the worker" in printed) == (3, "images/00021.jpg", True)
    assert {**stored, failure.id: expected[failure.id]} == expected


@pytest.mark.parametrize(("stop", "workers", "status"), [(signal.SIGINT, 1, 130), (signal.SIGTERM, 2, 143)])
def test_a_stop_keeps_finished_work_and_leaves_no_process(cli, scripted, tmp_path, images, out, stop, workers, status):
    jobs.write_images(images, 64)  # Two workers then take two images at a time.
    for number in range(1, 64, 2):
        (images / f"{number:05}.jpg").write_text("600")
    job = jobs.start(*scripted, "--out", out, "--workers", workers, start_new_session=True)
    jobs.wait_for(lambda: len(list(images.glob("*.begun"))) == workers, job)
    family = [job, *job.children(recursive=True)]
    listening = [link.laddr.ip for one in family for link in one.net_connections() if link.status == "LISTEN"]
    assert set(listening) == ({"127.0.0.1"} if workers > 1 else set())
    assert len(loads(tmp_path)) == workers
    assert "another job" in cli(*scripted, "--out", out).stderr

    os.killpg(job.pid, stop)
    ended, printed = jobs.finish(job)
    assert (ended, "to resume" in printed, any(one.is_running() for one in family)) == (status, True, False)
    assert (regionfeat.describe(out)["images"], regionfeat.describe(out)["finished"]) == (workers, False)
    assert not list(out.rglob("*partial"))


def test_every_job_runs_on_the_users_cluster(cli, scripted, unbroken, images, out, tmp_path, cluster, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    cluster, scheduler_process = cluster.address, cluster.scheduler
    expected = unbroken()
    assert cli(*scripted, "--out", out, "--scheduler", cluster).exit_code == 0
    assert jobs.contents(out) == expected
    assert [threads for _, threads in loads(tmp_path)] == ["3", "3"]

    store = make_store(tmp_path / "coco", [make_regions(coco_name(number), number) for number in range(9)])
    questions = write_cocoqa(tmp_path / "qa", [(number, f"is it {number}", "no", 0) for number in range(9)])
    for name, scheduler in (("here", None), ("there", cluster)):
        regionfeat.prepare_dataset(store, questions, tmp_path / name, parser="none", scheduler=scheduler)
        regionfeat.export(tmp_path / name, "parquet", tmp_path / f"{name}-table", shard_size=2, scheduler=scheduler)
        regionfeat.export(store, "hdf5", tmp_path / f"{name}-hdf5", shard_size=2, scheduler=scheduler)
    assert pq.read_table(tmp_path / "here-table") == pq.read_table(tmp_path / "there-table")
    assert len({(tmp_path / f"{name}-hdf5/features.hdf5").read_bytes() for name in ("here", "there")}) == 1

    (images / "00003.jpg").write_text("crash")
    (images / "new.jpg").write_text("")
    assert "1 extracted, 39 already stored, 1 failed" in cli(*scripted, "--out", out, "--scheduler", cluster).stdout

    (images / "00003.jpg").write_text("600")
    job = jobs.start(*scripted, "--out", out, "--scheduler", cluster)
    jobs.wait_for((images / "00003.begun").exists, job)
    scheduler_process.kill()
    assert jobs.finish(job)[1].endswith("was lost; run again to resume\n")


def test_beams_options_pass_through(cli, scripted, unbroken, out):
    assert "NoSuchRunner" in cli(*scripted, "--out", out, "--", "--runner=NoSuchRunner").stderr
    assert cli(*scripted, "--out", out, "--shard-size", 7, "--", "--runner=BundleBasedDirectRunner").exit_code == 0
    assert jobs.contents(out) == unbroken()
    assert cli(*scripted, "--out", out, "--workers", 2, "--", "--runner=FlinkRunner").exit_code == 2


class OnThreeGpus(ExtractJob):
    """Loads as on a machine with three GPUs, with a network that only remembers where it was put."""

    def load_extractor(self, recipe, precision):
        def network(recipe, device, precision):
            return mock.Mock(device=device)

        with (
            mock.patch("torch.cuda.is_available", return_value=True),
            mock.patch("torch.cuda.device_count", return_value=3),
            mock.patch("regionfeat.extract.image_extractor.RegionModel", network),
        ):
            return super().load_extractor(recipe, precision)

    def placement(self):
        return str(self.load_extractor(Recipe.from_settings(self.settings), None).device)


def test_workers_on_one_machine_take_different_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    weights = trivial.write_weights(tmp_path / "weights")
    with ExitStack() as stack:
        first, second, third = (stack.enter_context(closing(WorkerProcess())) for _ in range(3))
        job, pinned = (
            OnThreeGpus(None, ExtractionSettings(weights, device=device), RelationSource("geometric"))
            for device in (None, "cuda:2")
        )
        assert [process.call(job.placement) for process in (first, second)] == ["cuda:0", "cuda:1"]
        first.close()
        assert third.call(job.placement) == "cuda:0"
        assert second.call(pinned.placement) == "cuda:2"


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_worker_that_always_dies_ends_the_job():
    with closing(Supervisor(die, isolated=True)) as supervisor, pytest.raises(RegionfeatError, match="8 times in a"):
        supervisor.loaded()


def test_a_unit_may_be_repeated_or_run_twice_at_once(unbroken, images, out, tmp_path):
    expected = unbroken()
    job = jobs.ScriptedJob(out, ExtractionSettings(tmp_path / "weights"), RelationSource("geometric"), isolated=False)
    do = partial(job.do, Unit(find_images([images]).images))
    with closing(WorkerProcess()) as one, closing(WorkerProcess()) as other, ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(WorkerProcess.call, (one, other), (do, do)))
        shards = sorted(out.glob("shards/*"))
        outcomes.append(one.call(do))
    assert [outcome.items for outcome in outcomes] == [40] * 3
    assert (jobs.contents(out), sorted(out.glob("shards/*"))) == (expected, shards)


def test_a_full_disk_leaves_a_valid_store(cli, scripted, unbroken, out):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))

    status, printed = jobs.finish(jobs.start(*scripted, "--out", out, preexec_fn=limit_file_size))
    assert (status, "is the disk full?" in printed) == (1, True)
    assert regionfeat.verify(out).images < 40
    assert regionfeat.verify(out).damage == []
    cli(*scripted, "--out", out, "--workers", 0)
    assert jobs.contents(out) == unbroken()


def test_after_verify_only_the_damaged_images_are_redone(cli, scripted, unbroken, images, out):
    (images / "gone.jpg").write_text("bad")
    cli(*scripted, "--out", out, "--workers", 0)
    (images / "gone.jpg").unlink()
    entry = regionfeat.open_store(out).entry("images/00007.jpg")
    with (out / "shards" / entry.shard).open("r+b") as shard:
        shard.seek(entry.graph_offset)
        shard.write(b"!")
    assert cli("verify", out).exit_code == 1
    assert "1 extracted, 39 already stored" in cli(*scripted, "--out", out, "--workers", 0).stdout
    assert (cli("verify", out).exit_code, jobs.contents(out)) == (0, unbroken())


def test_a_detector_that_was_killed_while_idle_is_loaded_again():
    others = set(psutil.Process().children())
    with closing(Supervisor(partial(trivial.TrivialExtractor, 2), isolated=True)) as supervisor:
        [first] = supervisor.outcomes([b"a photo"])
        [child] = set(psutil.Process().children()) - others
        child.kill()
        while child.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
        assert list(supervisor.outcomes([b"a photo"])) == [first]
