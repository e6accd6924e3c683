"""An episode applies passes to one program. The reward is what each saves."""

import copy
import operator
import shlex
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import gymnasium
from gymnasium.spaces import Discrete, GraphInstance

from rlcompopt.compilers import get_compiler
from rlcompopt.compilers.clang import as_argument, flag_list
from rlcompopt.compilers.graph import Graph
from rlcompopt.compilers.program import Program
from rlcompopt.compilers.workers.client import Limits
from rlcompopt.corpus.selection import SAMPLES, Item, select
from rlcompopt.envs.spaces import SPACES
from rlcompopt.errors import CompilerFailure, InputError, require_choice

REWARDS = ("relative", "baseline", "improvement", "absolute")
Step = tuple[Any, float, bool, bool, dict[str, Any]]


def _for_gymnasium(observation: Any) -> Any:
    return GraphInstance(*observation) if isinstance(observation, Graph) else observation


class PassEnv(gymnasium.Env):
    """See docs/environment.md for the arguments."""

    def __init__(
        self,
        program: str | Path = SAMPLES,
        observation: str | None = "graph",
        objective: str | None = None,
        *,
        compiler: str = "llvm",
        reward: str = "relative",
        max_steps: int | None = 45,
        flags: Sequence[str] = (),
        corpus: str | Path | None = None,
        unsafe_passes: bool = False,
        time_limit: float = Limits().seconds,
        memory_limit: int = Limits().memory_bytes,
        render_mode: None = None,
    ) -> None:
        self.compiler = get_compiler(compiler, unsafe_passes=unsafe_passes, limits=Limits(time_limit, memory_limit))
        self.objective = self.compiler.check_objective(objective)
        self.observation = None if observation is None else require_choice("observation", observation, SPACES)
        self.actions = list(self.compiler.actions)
        self.action_space = Discrete(len(self.actions))
        self.observation_space = SPACES[self.observation]() if self.observation else Discrete(1)
        self.max_steps = max_steps
        # Episodes that a crash or a limit has ended.
        self.failures = 0
        self.passes: list[str] = []
        self._reward = require_choice("reward", reward, REWARDS)
        self._flags = flag_list(flags)
        self._corpus = Path(corpus).absolute() if corpus else None
        self._unsafe_passes = unsafe_passes
        self._items = select(self.compiler, program, self._corpus, self._flags)
        self._read = lru_cache(maxsize=64)(lambda item: item.load())
        self._baselines: dict[tuple[str, tuple[str, ...]], int] = {}
        self._baseline: int | None = None
        self._item: Item | None = None
        self._running = self._is_fork = False
        self._session = self.compiler.open()
        self._session.revive()
        if self._items[0].source:
            self.compiler.prepare(self._flags)

    @property
    def program(self) -> Program:
        """The program of this episode. Before the first reset, the only program there is."""
        return self._read(self._current_item())

    @property
    def baseline_size(self) -> int:
        if self._baseline is None:
            program = self.program
            if (key := (program.digest, program.flags)) not in self._baselines:
                self._baselines[key] = self.compiler.baseline(program, self.objective)
            self._baseline = self._baselines[key]
        return self._baseline

    def _current_item(self) -> Item:
        if self._item is None and len(self._items) > 1:
            raise gymnasium.error.ResetNeeded("no program has been drawn yet; call reset()")
        return self._item or self._items[0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start on a program drawn from `program`, or this once from `options["program"]`."""
        super().reset(seed=seed)
        items = self._items
        if options and "program" in options:
            items = select(self.compiler, options["program"], self._corpus, self._flags)
        self._running, self._baseline = False, None
        self._item, self.passes = items[self.np_random.integers(len(items))], []
        self._session.load(self.program)
        self.size, observation = self._session.step((), self.objective, self.observation)
        self.original_size = self.size
        self._running = True
        return self._present(observation), {"size": self.size, "program": self._item.name}

    def step(self, action: Any) -> Step:
        return self.multistep([action])

    def multistep(self, actions: Sequence[int | str]) -> Step:
        """Apply several actions, by number or name, and measure and observe once at the end."""
        passes = [self._name_of(action) for action in actions]
        self._require_running()
        try:
            size, observation = self._session.step(passes, self.objective, self.observation)
        except CompilerFailure as failure:
            self._running = False
            self.failures += 1
            return copy.deepcopy(self._last), 0.0, True, False, {"size": self.size, "error": str(failure)}
        saved, self.size = self.size - size, size
        self.passes += passes
        truncated = self.max_steps is not None and len(self.passes) >= self.max_steps
        return self._present(observation), saved / self._reward_scale(), False, truncated, {"size": size}

    def observe(self, observation: str) -> Any:
        """Any observation of the current state, or its "bitcode"."""
        self._require_running()
        return _for_gymnasium(self._session.observe(require_choice("observation", observation, (*SPACES, "bitcode"))))

    def fork(self) -> Self:
        """An independent environment in exactly this state. Close it when done."""
        self._require_running()
        twin = copy.copy(self)
        twin._session = self._session.fork()
        twin._is_fork = True
        twin.passes = list(self.passes)
        twin._np_random = copy.deepcopy(self._np_random)
        return twin

    def command_line(self) -> str:
        """A shell command that replays the episode so far and prints its size."""
        words = ["rlcompopt", "replay", f"--compiler={self.compiler.name}", f"--objective={self.objective}"]
        words += [f"--passes={','.join(self.passes)}"]
        words += [f"--corpus={self._corpus}"] if self._corpus else []
        words += ["--unsafe-passes"] if self._unsafe_passes else []
        item = self._current_item()
        if item.source is None:
            return shlex.join([*words, item.name])
        # The path as it was compiled, since __FILE__ can end up in the program.
        words += [f"--directory={item.source.directory}", as_argument(item.source.path)]
        return shlex.join([*words, "--", *item.source.flags] if item.source.flags else words)

    def close(self) -> None:
        self._running = False
        self._session.close()
        if not self._is_fork:
            self.compiler.close()

    def _require_running(self) -> None:
        if not self._running:
            raise gymnasium.error.ResetNeeded("the episode has not started, or a failure ended it; call reset()")

    def _name_of(self, action: int | str) -> str:
        if isinstance(action, str):
            return require_choice("action", action, self.actions)
        if not 0 <= operator.index(action) < len(self.actions):
            raise InputError(f"action {action} is outside 0 to {len(self.actions) - 1}")
        return self.actions[action]

    def _reward_scale(self) -> int:
        if self._reward == "absolute":
            return 1
        if self._reward == "improvement":
            return max(1, self.original_size - self.baseline_size)
        return max(1, self.original_size if self._reward == "relative" else self.baseline_size)

    def _present(self, observation: Any) -> Any:
        self._last = _for_gymnasium(observation) if self.observation else 0
        return self._last
