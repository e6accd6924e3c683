"""Score a policy that was trained online: one episode, with its likeliest pass at every step."""

from dataclasses import dataclass

from rlcompopt.compilers.program import Program
from rlcompopt.corpus.selection import Item
from rlcompopt.evaluation.protocol import SEARCHES, Evaluator, Outcome
from rlcompopt.models.actor import Actor
from rlcompopt.training.online.episodes import Player, most_likely


@dataclass(kw_only=True)
class EpisodeEvaluator(Evaluator):
    """Smaller budgets are the first steps of the same episode."""

    actor: Actor

    @property
    def methods(self) -> list[str]:
        return ["policy", *(SEARCHES if self.searches else ())]

    def _score(self, item: Item, program: Program) -> Outcome:
        read = item._replace(load=lambda: program)
        (game,) = Player(self.compiler, jobs=1).play(self.actor, [read], most_likely, self.budget.amount)
        if game.error:
            return Outcome(item.name, item.suite, error=game.error)
        counts = game.episode.sizes
        sizes = {"policy": [min(counts[: 1 + budget.amount]) for budget in self.budgets]}
        sizes |= self._search_sizes(program, counts[0])
        passes = [self.actor.header.actions[action] for action in game.episode.actions]
        return Outcome(item.name, item.suite, counts[0], game.baseline, sizes, counts, int(game.episode.failed), passes)
