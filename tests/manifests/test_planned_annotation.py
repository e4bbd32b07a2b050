"""The quota of a running gang, from the annotation that the controller leaves on its pods."""

import pytest

from tests.manifests.documents import GPU, indexed, job, queues, sole

OWNER = job(pods=3, labels={"kueue.x-k8s.io/queue-name": "lq"})
PLACE = '"version":1,"node":"n1","rank":0,"pods":2'


def record(count, at):
    pod_sets = f'{{"main":{{"count":{count},"flavors":{{"{GPU}":"second"}}}}}}'
    return f'{{{PLACE},"at":{at},"clusterQueue":"cq","podSets":{pod_sets}}}'


@pytest.mark.parametrize(
    ("texts", "flavor", "pods"),
    [
        ([record(2, 5)], "second", 2),
        ([record(3, 5), record(2, 6)], "second", 2),
        ([record(1, 5), record(1, 5)], "second", 2),
        ([record(9, 5)], "second", 3),
        ([f'{{{PLACE},"at":5}}'], "first", 3),
        (["{", record(2, 5).replace('"version":1', '"version":2')], "first", 3),
    ],
)
def test_the_latest_readable_record_says_what_is_charged(texts, flavor, pods):
    bound = (
        indexed(OWNER, at, "n1", annotations={"slicewright.dev/planned": text})
        for at, text in enumerate(texts)
    )
    workload = sole(OWNER, *bound, *queues("first", "second"))
    each = dict(workload.pod_sets[0].requests)[GPU]
    assert workload.admission.usage == (((flavor, GPU), pods * each),)
