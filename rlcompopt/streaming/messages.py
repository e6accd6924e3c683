"""The wire format: one frame, which is a prefix with the version and then typed MessagePack.

A generator asks, and the learner answers each request with a Reply. Any request can be repeated without harm.
"""

from typing import Annotated, Any

import msgspec

from rlcompopt.errors import RlcompoptError
from rlcompopt.streaming.rollouts import Rollout

VERSION = 1
_MAGIC = b"rlcompopt.stream"
_PREFIX = _MAGIC + bytes([VERSION])

Identity = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
Count = Annotated[int, msgspec.Meta(ge=0)]


class StreamError(RlcompoptError):
    """A message cannot be read, or the other side cannot be reached or will not have us."""


class Account(msgspec.Struct):
    """What became of the rollouts that one run of a learner received."""

    trained: int = 0
    stale: int = 0
    refused: int = 0
    waiting: int = 0

    @property
    def received(self) -> int:
        return self.trained + self.stale + self.refused + self.waiting


class Weights(msgspec.Struct):
    # Names one run of a learner: a restarted one uses the same versions for other weights.
    learner: Identity
    version: Count
    # What to play, as JSON, and the weights, as safetensors.
    task: bytes
    tensors: bytes


class Request(msgspec.Struct, tag=True):
    generator: Identity


class Want(Request):
    """For this many credits in all, and for any weights other than those named."""

    credits: Count
    learner: Identity | None = None
    version: Count = 0


class Deliver(Request):
    """`number` rises with each rollout, so that one sent again is known. `learner` gave the weights."""

    number: Count
    learner: Identity
    rollout: Rollout


class Heartbeat(Request):
    pass


class Leave(Request):
    pass


class Reply(msgspec.Struct, tag=True):
    learner: Identity
    # The asker's own.
    account: Account
    credits: Count
    # The learner's limits: the size of a message, and the silence after which it takes credits back.
    max_bytes: Count
    timeout: float
    finished: bool = False
    weights: Weights | None = None
    # Why the rollout of this request was refused.
    refusal: str | None = None


class Rejection(msgspec.Struct, tag=True):
    """The answer to a message that could not be read."""

    reason: str


REQUESTS = msgspec.msgpack.Decoder(Want | Deliver | Heartbeat | Leave)
ANSWERS = msgspec.msgpack.Decoder(Reply | Rejection)


def encode(message: Request | Reply | Rejection) -> bytes:
    return _PREFIX + msgspec.msgpack.encode(message)


def decode(frame: bytes | memoryview, decoder: msgspec.msgpack.Decoder) -> Any:
    view = memoryview(frame)
    if len(view) < len(_PREFIX) or view[: len(_MAGIC)] != _MAGIC:
        raise StreamError("not a message of rlcompopt")
    if view[len(_MAGIC)] != VERSION:
        raise StreamError(f"a message of version {view[len(_MAGIC)]}, not {VERSION}; use one rlcompopt on both sides")
    try:
        return decoder.decode(view[len(_PREFIX) :])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise StreamError(f"a malformed message: {str(error)[:200]}") from None
