"""Reads Kubeflow's TrainJob, only to suspend it. Its gang is read from the JobSet that it makes.

Its controller copies `spec.suspend` to that JobSet, and so would undo a suspension there.
"""

from slicewright.manifests.kinds.base import Wrapper
from slicewright.manifests.schema.base import SPEC_SUSPEND, Fields, Kind, Manifest


class _Spec(Fields, frozen=True):
    suspend: bool = False


class _TrainJob(Manifest, frozen=True):
    spec: _Spec = _Spec()


TRAIN_JOB = Kind(
    group="trainer.kubeflow.org",
    name="TrainJob",
    versions=("v1alpha1",),
    switch=SPEC_SUSPEND,
    schema=_TrainJob,
    read=lambda manifest, _: Wrapper(manifest.spec.suspend),
    read_invalid=lambda *_: Wrapper(),
)
