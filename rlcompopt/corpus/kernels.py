"""Random numeric kernels in C: loop nests, stencils and reductions, some in the style of Fortran.

The projects of the corpus have little such code. These are for compiling, not for running.
"""

import random

_COUNTERS = "ijkm"
_ARRAYS = "uvwx"
_SCALARS = ("alpha", "beta", "sum")


class _Kernel:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._rank = rng.choice((1, 2, 2, 3, 3))
        self._extent = rng.choice((5, 13, 33, 64))
        # Fortran passes every argument by reference, counts from 1 and indexes flat arrays by column.
        self._style = rng.choice(("globals", "pointers", "fortran"))
        self._block = self._style != "fortran" and rng.random() < 0.4

    def _size(self) -> str:
        return "*n" if self._style == "fortran" else self._rng.choice(("n", "n", "n - 1", str(self._extent)))

    def _element(self, counters: str) -> str:
        rng = self._rng
        shifts = rng.choices(("", " + 1", " - 1"), (6, 1, 1), k=self._rank)
        indices = [counter + shift for counter, shift in zip((counters or "1") * 3, shifts, strict=False)]
        if self._style == "fortran":
            flat = indices.pop()
            while indices:
                flat = f"{indices.pop()} + ({flat} - 1) * *lead"
            return f"{rng.choice(_ARRAYS)}[{flat} - 1]"
        indices += [rng.choice((*"01234", *counters[self._rank :] * 5))] if self._block else []
        return rng.choice(_ARRAYS) + "".join(f"[{index}]" for index in indices)

    def _expression(self, counters: str, depth: int) -> str:
        rng = self._rng
        if depth == 0 or rng.random() < 0.2:
            return rng.choices((self._element(counters), rng.choice(_SCALARS), f"{rng.randint(1, 8) / 2}"), (6, 3, 1))[
                0
            ]
        if rng.random() < 0.04:
            return f"{rng.choice(('sqrt', 'fabs'))}({self._expression(counters, depth - 1)})"
        left, right = (self._expression(counters, depth - 1) for _ in range(2))
        return f"({left} {rng.choice('++--***/')} {right})"

    def _statement(self, counters: str) -> str:
        rng = self._rng
        kind = rng.choices(("store", "scalar", "test", "loop", "call"), (8, 3, 1, 2 * (len(counters) < 4), 0.3))[0]
        value = self._expression(counters, rng.randint(0, 3))
        if kind == "store":
            return f"{self._element(counters)} {rng.choice(('=', '=', '+='))} {value};"
        if kind == "scalar":
            return f"{rng.choice(_SCALARS)} {rng.choice(('=', '+='))} {value};"
        if kind == "test":
            otherwise = f" else {self.block(counters)}" if rng.random() < 0.4 else ""
            return f"if ({value} {rng.choice(('>', '!='))} 0) {self.block(counters)}{otherwise}"
        return self._loop(counters) if kind == "loop" else f'report("{rng.choice(_SCALARS)}", {value});'

    def _loop(self, counters: str) -> str:
        rng, counter = self._rng, _COUNTERS[len(counters)]
        first, last = (int(self._style == "fortran"), self._size() if len(counters) < self._rank else rng.randint(2, 5))
        upwards = f"{counter} = {first}; {counter} {'<=' if first else '<'} {last}; {counter}++"
        head = upwards if rng.random() < 0.85 else f"{counter} = {last}; {counter} > 0; {counter}--"
        inner = counters + counter
        return f"for ({head}) " + (
            self._loop(inner) if len(inner) < self._rank and rng.random() < 0.8 else self.block(inner)
        )

    def block(self, counters: str) -> str:
        return "{\n" + "\n".join(self._statement(counters) for _ in range(self._rng.choice((1, 1, 2, 3, 5)))) + "\n}"

    def source(self) -> str:
        shape = "" if self._style == "fortran" else f"[{self._extent}]" * (self._rank - 1) + "[5]" * self._block
        arrays = ", ".join(f"double {name}[{self._extent}]{shape}" for name in _ARRAYS)
        parameters = {"globals": "void", "pointers": f"int n, {arrays}", "fortran": f"int *n, int *lead, {arrays}"}
        lines = ["double sqrt(double), fabs(double); void report(const char *, double);"]
        lines += [f"extern int n; extern {arrays.replace(', double', ',')};"] if self._style == "globals" else []
        for number in range(self._rng.choice((1, 1, 2))):
            loops = "\n".join(self._loop("") for _ in range(self._rng.randint(1, 3)))
            lines += [
                f"double kernel{number}({parameters[self._style]}) {{",
                f"int {', '.join(_COUNTERS)}; double alpha = 0.5, beta = 2, sum = 0;",
                f"{loops}\nreturn sum;\n}}\n",
            ]
        return "\n".join(lines)


def kernel_source(seed: int) -> str:
    return _Kernel(random.Random(seed)).source()
