"""A gang's plan, saved as a signed annotation on one of its objects so that a new leader can resume it."""

import logging
from http import HTTPStatus

from msgspec.structs import replace

from slicewright.controller import own_annotations
from slicewright.controller.cache.gangs import LiveGang
from slicewright.kube.api import ApiError
from slicewright.kube.objects import Json, annotations_of, uid_of
from slicewright.kube.writer import Writer
from slicewright.manifests import HOLD_ANNOTATION, decode_hold, encode_hold
from slicewright.model import Hold, InputError

log = logging.getLogger(__name__)

# All the annotations of an object share 256 KiB.
_MAX_BYTES = 200_000
_TOO_LARGE = "too large to record"


class HoldAnnotation:
    """The annotation that stores one gang's hold, on one of its pods or on its suspended owner."""

    def __init__(self, writer: Writer, signer: own_annotations.Signer) -> None:
        self._writer, self._signer = writer, signer
        self._target: Json | None = None
        """The object that was last annotated."""
        self._text = ""

    async def write(self, gang: LiveGang, hold: Hold) -> None:
        """Store the hold, unless an object of the gang that still exists already has it."""
        text = encode_hold(hold)
        text = text if len(text) <= _MAX_BYTES else _TOO_LARGE
        candidates = [
            *(pod.obj for pod in gang.waiting),
            *([gang.owner] if gang.suspended_by_us and gang.owner else []),
        ]
        if self._target and uid_of(self._target) in {
            uid_of(each) for each in (*candidates, gang.owner) if each
        }:
            candidates = [self._target] if text != self._text else []
        if candidates:
            target = candidates[-1] if gang.suspended_by_us else candidates[0]
            await self._writer.annotate(target, self._signer.signed(target, HOLD_ANNOTATION, text))
            self._target, self._text = target, text

    async def erase(self, gang: LiveGang) -> None:
        """Remove the annotation from every object of the gang."""
        targets = {uid_of(obj): obj for obj in gang.objects if HOLD_ANNOTATION in annotations_of(obj)}
        for obj in (targets | ({uid_of(self._target): self._target} if self._target else {})).values():
            try:
                await self._writer.annotate(obj, own_annotations.removal_patch(HOLD_ANNOTATION))
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise


def recorded_texts(gang: LiveGang, signer: own_annotations.Signer) -> list[str]:
    """Return the text of each hold annotation on the gang's objects that has a valid signature."""
    return [text for obj in gang.objects if (text := signer.read(obj, HOLD_ANNOTATION)) is not None]


def latest_hold(gang: LiveGang, texts: list[str]) -> Hold | None:
    """Decode the texts and return the hold that expires last, or None if none can be used."""
    holds = []
    for text in texts if gang.workload else ():
        assert gang.workload is not None
        try:
            holds.append(decode_hold(text, replace(gang.workload, admission=None)))
        except InputError as error:
            log.warning("the recorded plan of %s is of no use: %s", gang.name, error)
    return max(holds, key=lambda hold: hold.expires_at, default=None)
