"""The time that commands decide at, and the start times that lost work is counted from."""

import pytest

from slicewright import Policy, Scheduler, manifests, synthetic
from slicewright.model import Hold
from tests.builders import NOW, cube, tpu_job
from tests.cli.inputs import AT_NOW
from tests.manifests.documents import ago, indexed, job, kueue_workload, obj, pod, template

GPU = {"nvidia.com/gpu": 8}
NODE = obj("Node", "n1", status={"allocatable": GPU})
URGENT = job("urgent", 1, template(GPU, priority=9))
RESTART_SECONDS = 60


def save_objects(path, *objects):
    path.write_bytes(b"".join(manifests.dump_json(objects)))
    return path


def undated(document):
    document["metadata"].pop("creationTimestamp", None)
    document.get("status", {}).pop("startTime", None)
    for condition in document.get("status", {}).get("conditions", ()):
        del condition["lastTransitionTime"]
    return document


def created(document, seconds_ago):
    document["metadata"]["creationTimestamp"] = ago(seconds_ago)
    return document


def old_pod(**options):
    return pod("old", "n1", requests=GPU, **options)


def old_gang(*pod_ages):
    owner, share = undated(job("old", len(pod_ages))), {"nvidia.com/gpu": 8 // len(pod_ages)}
    pods = [indexed(owner, at, "n1", requests=share, started=age or 0) for at, age in enumerate(pod_ages)]
    return [owner, *(each if age else undated(each) for each, age in zip(pods, pod_ages, strict=True))]


def old_workload():
    workload = undated(kueue_workload("old", hosts=["n1"]))
    workload["spec"]["podSets"][0]["template"] = template(GPU)
    return workload


def unsaved_seconds(ran):
    (victim,) = ran.decisions["urgent"]["preempt"]["victims"]
    return int(victim["lostAcceleratorSeconds"]) // 8 - RESTART_SECONDS


RUNNING = {
    "a pod with no timestamps": ([undated(old_pod())], 0),
    "a pod with only a creation time": ([created(undated(old_pod()), 500)], 500),
    "a pod with Go's zero time": (
        [undated(old_pod()) | {"status": {"startTime": "0001-01-01T00:00:00Z"}}],
        0,
    ),
    "a pod with only a checkpoint": (
        [undated(old_pod(annotations={manifests.CHECKPOINT_ANNOTATION: ago(300)}))],
        300,
    ),
    "a gang with no timestamps": (old_gang(None, None), 0),
    "a gang in which one pod has none": (old_gang(None, 700), 700),
    "a gang in which only the owner has one": ([created(old_gang(None)[0], 900), old_gang(None)[1]], 900),
    "a Kueue Workload with no timestamps": ([old_workload()], 0),
}


@pytest.mark.parametrize(("running", "unsaved"), RUNNING.values(), ids=RUNNING)
def test_lost_work_counts_from_a_known_time_only(run, save, tmp_path, running, unsaved):
    file = save_objects(tmp_path / "given.json", NODE, *running, URGENT)
    assert unsaved_seconds(run("plan", file, "-o", "json", *AT_NOW)) == unsaved
    written_again = save(manifests.load(file).entities)
    assert unsaved_seconds(run("plan", written_again, "-o", "json", *AT_NOW)) == unsaved


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("policy", [Policy(), Policy(min_run_seconds=600), Policy(max_unsaved_seconds=3600)])
def test_a_pod_with_no_timestamps_is_neither_costly_nor_protected(tmp_path, policy, kernels):
    second = obj("Node", "n2", status={"allocatable": GPU})
    dated = pod("dated", "n2", requests=GPU, started=1000)
    file = save_objects(tmp_path / "given.json", NODE, second, undated(old_pod()), dated, URGENT)
    scheduler = Scheduler(policy, manifests.load(file).entities, kernels)
    (decision,) = scheduler.plan(scheduler.pending(), NOW, budget_ms=60_000)
    assert [victim.workload for victim in decision.outcome.victims] == ["default/old"]


def test_backfill_gives_a_pod_with_no_timestamps_its_whole_time_limit(tmp_path):
    nodes = [NODE, obj("Node", "n2", status={"allocatable": GPU})]
    old = undated(old_pod(spec={"activeDeadlineSeconds": 1000}))
    head, short = created(job("head", 2, template(GPU)), 20), created(job("short", 1, template(GPU)), 10)
    short["spec"]["activeDeadlineSeconds"] = 900
    file = save_objects(tmp_path / "given.json", *nodes, old, head, short)
    scheduler = Scheduler(Policy(backfill=True), manifests.load(file).entities)
    outcomes = [type(each.outcome).__name__ for each in scheduler.plan(scheduler.pending(), NOW)]
    assert outcomes == ["Wait", "Fit"]


def recording(path, seconds_ago):
    return save_objects(path, manifests.snapshot_time_object(NOW - seconds_ago))


@pytest.fixture
def contested(tmp_path):
    """One node, taken by a pod that started 1,000 seconds before NOW. The file records no time."""
    return save_objects(tmp_path / "contested.json", NODE, old_pod(started=1000), URGENT)


@pytest.mark.parametrize("form", ["json", "yaml"])
@pytest.mark.parametrize("when", [(), ("--now", "2001-09-09T01:46:40Z"), ("--now", "1970-01-01T00:00:00Z")])
def test_a_fleet_is_decided_at_its_own_time(run, tmp_path, form, when):
    file = tmp_path / "fleet"
    options = ("--cubes", 8, "--queues", 3, "--fill", 0.95, "--pending", 5, "-o", form)
    file.write_text(run("fleet", *options, *when).out)
    ran = run("plan", file)
    assert "evicts" in ran.out
    assert ran == run("plan", file, *(when or ("--now", manifests.format_time(synthetic.NOW))))
    assert ran != run("plan", file, "--now", "2040-01-01T00:00:00Z")


def test_the_flag_overrides_the_recorded_time(run, contested, tmp_path):
    recorded = recording(tmp_path / "time.json", 400)
    assert unsaved_seconds(run("plan", contested, recorded, "-o", "json")) == 600
    assert unsaved_seconds(run("plan", contested, recorded, "-o", "json", *AT_NOW)) == 1000


def test_the_latest_of_several_recorded_times_counts(run, contested, tmp_path):
    times = [recording(tmp_path / f"{seconds}.json", seconds) for seconds in (400, 100, 700)]
    assert unsaved_seconds(run("plan", contested, *times, "-o", "json")) == 900


@pytest.mark.parametrize(
    ("seconds_ago", "flags", "warns"),
    [(5000, (), True), (1030, (), False), (400, (), False), (5000, AT_NOW, False)],
)
def test_objects_newer_than_the_recorded_time_get_a_warning(
    run, contested, tmp_path, seconds_ago, flags, warns
):
    ran = run("plan", contested, recording(tmp_path / "time.json", seconds_ago), *flags)
    assert (f"default/old started or saved at {ago(1000)}; give --now" in ran.err) == warns


def test_a_file_that_records_no_time_is_decided_at_the_clock(run, contested, monkeypatch):
    monkeypatch.setattr("time.time", lambda: NOW + 5)
    assert manifests.load(contested).taken_at is None
    assert unsaved_seconds(run("plan", contested, "-o", "json")) == 1005


@pytest.mark.parametrize(("seconds_ago", "other"), [(400, 0), (0, 400)])
def test_other_commands_use_the_recorded_time(run, save, tmp_path, seconds_ago, other):
    """A hold on the only cube expires between the two times."""
    held, asking = tpu_job("held", "4x4x4"), tpu_job("asking", "4x4x4", priority=9)
    (decision,) = Scheduler(Policy(), cube("c0")).plan([held], NOW)
    file = save([*cube("c0"), Hold(held, decision.outcome, NOW - 100), asking])
    recorded = recording(tmp_path / "time.json", seconds_ago)
    for command in (["status"], ["explain", "--workload", "asking"], ["defrag", "--shape", "4x4x4"]):
        ran = run(*command, file, recorded)
        assert ran == run(*command, file, "--now", ago(seconds_ago)), command
        assert ran != run(*command, file, "--now", ago(other)), command


BAD_RECORDS = {
    "not JSON": ("yesterday", "slicewright.dev/snapshot"),
    "no time": ('{"version":1}', "takenAt"),
    "not a time": ('{"version":1,"takenAt":"noon"}', "takenAt: 'noon' is not an RFC 3339 time"),
    "a later version": ('{"version":2}', "it is of version 2"),
}


@pytest.mark.parametrize(("text", "complaint"), BAD_RECORDS.values(), ids=BAD_RECORDS)
def test_an_unreadable_record_is_an_error(run, contested, tmp_path, text, complaint):
    record = obj("ConfigMap", "time", api_version="v1", annotations={"slicewright.dev/snapshot": text})
    ran = run("plan", contested, save_objects(tmp_path / "time.json", record))
    assert (ran.status, ran.out) == (2, "")
    assert "time.json" in ran.err
    assert complaint in ran.err
