"""The learner's books: who holds credits, which rollouts wait, and what became of the others. No sockets."""

import secrets
from collections import deque
from dataclasses import dataclass, field

from rlcompopt.streaming.messages import Account, Deliver, Leave, Rejection, Reply, Request, Want, Weights
from rlcompopt.streaming.rollouts import Rollout, Shape

# Every generator is remembered for the length of the run, or a rollout that it sent again would pass for new.
MAX_GENERATORS = 100_000


@dataclass(frozen=True)
class Terms:
    shape: Shape
    # Credits given out and rollouts waiting, together, are never more than this.
    capacity: int
    # How many versions behind the learner's the weights of a trained rollout may be.
    max_lag: int
    max_bytes: int
    timeout: float


@dataclass
class _Generator:
    account: Account = field(default_factory=Account)
    credits: int = 0
    next_number: int = 0


class Ledger:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.learner = terms, secrets.token_hex(8)
        self.total = Account()
        self.finished = False
        self._weights: Weights | None = None
        self._generators: dict[str, _Generator] = {}
        # When each of those present was last heard, longest ago first.
        self._heard: dict[str, float] = {}
        self._credits = 0
        self._queue: deque[tuple[_Generator, Rollout]] = deque()
        self._in_training: list[_Generator] = []

    @property
    def present(self) -> int:
        return len(self._heard)

    @property
    def queued(self) -> int:
        return len(self._queue)

    def answer(self, request: Request, now: float) -> Reply | Rejection:
        name, terms = request.generator, self.terms
        if name not in self._generators and len(self._generators) >= MAX_GENERATORS:
            return Rejection(f"this run has reached its limit of {MAX_GENERATORS} generators")
        self.expire(now)
        generator = self._generators.setdefault(name, _Generator())
        self._heard.pop(name, None)
        self._heard[name] = now
        weights = refusal = None
        if isinstance(request, Want) and self._weights and not self.finished:
            free = terms.capacity - len(self._queue) - self._credits
            self._set_credits(generator, min(request.credits, generator.credits + free))
            if generator.credits and (request.learner, request.version) != (self.learner, self._weights.version):
                weights = self._weights
        elif isinstance(request, Deliver) and request.number >= generator.next_number:
            generator.next_number = request.number + 1
            refusal = self._receive(generator, request)
        elif isinstance(request, Leave):
            self._dismiss(name)
        limits = terms.max_bytes, terms.timeout
        return Reply(self.learner, generator.account, generator.credits, *limits, self.finished, weights, refusal)

    def expire(self, now: float) -> None:
        """Take back the credits of generators that have died, frozen or been cut off."""
        while self._heard and now - self._heard[oldest := next(iter(self._heard))] > self.terms.timeout:
            self._dismiss(oldest)

    def take(self, count: int) -> list[Rollout]:
        """The `count` oldest rollouts, or none if fewer wait. They count as trained at the next `publish`."""
        taken = [self._queue.popleft() for _ in range(count)] if len(self._queue) >= count else []
        self._in_training += [generator for generator, _ in taken]
        return [rollout for _, rollout in taken]

    def publish(self, version: int, task: bytes, tensors: bytes) -> None:
        self._weights = Weights(self.learner, version, task, tensors)
        while self._in_training:
            self._book(self._in_training.pop(), "trained", waited=True)
        self._drop_stale()

    def finish(self) -> None:
        self.finished = True
        self._drop_stale()

    def _receive(self, generator: _Generator, delivery: Deliver) -> str | None:
        rollout, had_credit = delivery.rollout, generator.credits > 0
        self._set_credits(generator, generator.credits - had_credit)
        if not self._weights or delivery.learner != self.learner or not 0 <= rollout.version <= self._weights.version:
            refusal: str | None = "its weights are not from this run of the learner"
        elif not had_credit:
            refusal = "it came without a credit, or after the credit had lapsed"
        else:
            refusal = self.terms.shape.fault(rollout)
        if refusal or self._is_stale(rollout):
            self._book(generator, "refused" if refusal else "stale")
        else:
            self._queue.append((generator, rollout))
            self._book(generator, "waiting")
        return refusal

    def _is_stale(self, rollout: Rollout) -> bool:
        return self.finished or not self._weights or self._weights.version - rollout.version > self.terms.max_lag

    def _drop_stale(self) -> None:
        for _ in range(len(self._queue)):
            generator, rollout = self._queue.popleft()
            if self._is_stale(rollout):
                self._book(generator, "stale", waited=True)
            else:
                self._queue.append((generator, rollout))

    def _book(self, generator: _Generator, heading: str, waited: bool = False) -> None:
        for account in (generator.account, self.total):
            setattr(account, heading, getattr(account, heading) + 1)
            account.waiting -= waited

    def _set_credits(self, generator: _Generator, credits: int) -> None:
        self._credits += credits - generator.credits
        generator.credits = credits

    def _dismiss(self, name: str) -> None:
        del self._heard[name]
        self._set_credits(self._generators[name], 0)
