"""An index of the required anti-affinity of bound pods, which also binds the pods that it selects."""

from collections import Counter
from collections.abc import Iterator

from slicewright.manifests.objects import Object
from slicewright.manifests.schema.pod_affinity import Repulsion

ANY_NAMESPACE = ""


class Repulsions:
    """The distinct terms of bound pods, by the namespace that they apply in."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[Repulsion]] = {}

    def __getitem__(self, namespace: str) -> list[Repulsion]:
        return list(self._counts.get(namespace, ()))

    def record_change(self, before: Object | None, after: Object | None) -> set[str]:
        """Update the index for one changed pod, and return the namespaces whose terms changed."""
        changed = set()
        for namespace, term in _terms(after):
            counts = self._counts.setdefault(namespace, Counter())
            if term not in counts:
                changed.add(namespace)
            counts[term] += 1
        for namespace, term in _terms(before):
            counts = self._counts[namespace]
            counts[term] -= 1
            if not counts[term]:
                changed.add(namespace)
                del counts[term]
            if not counts:
                del self._counts[namespace]
        return changed


def _terms(pod: Object | None) -> Iterator[tuple[str, Repulsion]]:
    if pod is not None and pod.body.node and not pod.body.has_ended:
        for term in pod.body.template.repulsions:
            namespaces = (ANY_NAMESPACE,) if term.namespaces is None else term.namespaces
            yield from ((namespace, term) for namespace in namespaces or (pod.key.namespace,))
