"""What an LLVM 10 worker holds, and the requests it answers. Workers only."""

from rlcompopt.compilers.compilergym import passes

# isort: split
from rlcompopt.compilers.compilergym.estimates import Estimates
from rlcompopt.compilers.llvm.reading import Reader, readers


class State(Reader):
    def __init__(self) -> None:
        super().__init__()
        self.estimate_along = Estimates().count_along

    def load_readers(self) -> None:
        super().load_readers()
        passes.run(self._module, "-sroa")  # loads the code of by_function, for all forks

    def load(self, first_state: bytes) -> None:
        self._load(lambda: passes.opened(first_state))

    def load_new(self, bitcode: bytes) -> bytes:
        """Returns what `load` takes from then on."""
        first_state = passes.first_state(bitcode)
        self.load(first_state)
        self._module.verify()
        return first_state

    def _run(self, names: list[str]) -> None:
        """The service verifies a module once for each request that changes it."""
        if len(names) == 1:
            passes.run(self._module, names[0], verify=True)
        elif sum(passes.run(self._module, name) for name in names):
            self._module.verify()

    def oz_count(self, bitcode: bytes) -> int:
        with passes.stripped(bitcode) as module:
            module.verify()
            passes.run_oz(module)
            return readers()["instructions"](module)
