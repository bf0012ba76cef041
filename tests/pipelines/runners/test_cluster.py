"""Workers that share nothing but a bucket. REGIONFEAT_TEST_NAMESPACES=1 is the long form: see docs/development.md."""

import os
import time

import pytest

import regionfeat
from benchmarks import trivial
from benchmarks.archives import write_archive
from regionfeat.data.io.locations import location
from tests.pipelines import jobs
from tests.pipelines.cluster import Cluster

IS_LONG = bool(os.environ.get("REGIONFEAT_TEST_NAMESPACES"))
SHARDS, IMAGES_A_SHARD, OUTAGE_SECONDS = (40, 50, 10) if IS_LONG else (12, 20, 1)


@pytest.fixture
def expected(extract, bucket, tmp_path):
    """What a local run stores of the shards and weights that are now in the bucket."""
    (shards := tmp_path / "shards").mkdir()
    for shard in range(SHARDS):
        names = [f"{shard:05}{number:04}.jpg" for number in range(IMAGES_A_SHARD)]
        write_archive(shards / f"{shard:05}.tar", {name: f"slow {name}".encode() for name in names})
    extract(shards, "--out", tmp_path / "local")
    for folder in (shards, trivial.write_weights(tmp_path / "weights")):
        for path in folder.iterdir():
            (location(bucket) / folder.name / path.name).write_bytes(path.read_bytes())
    return jobs.contents(tmp_path / "local")


def test_the_store_equals_a_local_runs_whatever_dies(expected, bucket, bucket_server, tmp_path):
    out = f"{bucket}/store"
    write_archive(fatal := tmp_path / "fatal.tar", {"fatal.jpg": b"crash"})
    (location(bucket) / "shards/fatal.tar").write_bytes(fatal.read_bytes())

    def sealed():
        return len(list(location(out).glob("shards/*")))

    def wait_for_another_shard():
        before = sealed()
        jobs.wait_for(lambda: time.sleep(0.1) or sealed() > before, job)

    with Cluster(tmp_path / "cluster", hidden=tmp_path if IS_LONG else None) as cluster:
        command = ["extract", f"{bucket}/shards", "--weights", f"{bucket}/weights", "--out", out]
        command += ["--scheduler", cluster.address]
        job = jobs.start(*command, job="ContentJob")
        wait_for_another_shard()
        cluster.replace_worker(1)
        wait_for_another_shard()
        job.kill()
        jobs.finish(job)
        assert not regionfeat.describe(out)["finished"]

        job = jobs.start(*command, job="ContentJob")
        for outage in (bucket_server.paused, bucket_server.killed) if IS_LONG else (bucket_server.killed,):
            wait_for_another_shard()
            with outage():
                time.sleep(OUTAGE_SECONDS)
        status, printed = jobs.finish(job)
    stored, [failure] = jobs.contents(out)
    assert (status, failure.id, stored) == (3, "fatal.jpg", expected[0]), printed
    assert regionfeat.describe(out)["finished"]
    assert regionfeat.verify(out).damage == []
