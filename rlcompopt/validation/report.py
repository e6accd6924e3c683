"""The counts of a run, and a command for each failure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from textwrap import indent

import msgspec

from rlcompopt.validation.records import Case

_NAMES_SHOWN = 5


class Finding(msgspec.Struct, frozen=True):
    program: str
    verdict: str
    detail: str
    # The shortest passes of a wrong result, and otherwise those that were asked for.
    passes: tuple[str, ...]
    replay: str


class Report(msgspec.Struct, frozen=True):
    programs: int
    # The sum of the next four.
    cases: int
    same: int
    wrong: int
    crashed: int
    skipped: int
    # Of the cases that were compared: those that got objects of ours, and those that got clang's own.
    ours: int
    clangs: int
    # Of the latter: those where the optimiser's best plan was run instead.
    losing_plans: int
    # Builds with objects of their own. One that equals an earlier one is not linked or run again.
    distinct: int
    lost_candidates: int
    # The programs whose baseline ends with another status than 0.
    baseline_statuses: dict[str, int]
    findings: list[Finding]

    @classmethod
    def of(cls, cases: Sequence[Case], replay: Callable[[str, Sequence[str]], str]) -> "Report":
        verdicts: Counter[str] = Counter(case.verdict for case in cases)
        built = [case for case in cases if case.objects]
        ours = sum(not case.losing_plan for case in built)
        findings = [
            Finding(case.program, case.verdict, case.detail, passes, replay(case.program, passes))
            for case in cases
            if case.verdict != "same" and (passes := case.shortest or case.passes)
        ]
        return cls(
            programs=len({case.program for case in cases}),
            cases=len(cases),
            **{verdict: verdicts[verdict] for verdict in ("same", "wrong", "crashed", "skipped")},
            ours=ours,
            clangs=verdicts["same"] + verdicts["wrong"] - ours,
            losing_plans=len(built) - ours,
            distinct=len({(case.program, case.objects) for case in built}),
            lost_candidates=sum(len(case.lost_candidates) for case in cases),
            baseline_statuses={case.program: case.baseline_status for case in cases if case.baseline_status},
            findings=findings,
        )

    @property
    def passed(self) -> bool:
        """A run that compared nothing has shown nothing."""
        return self.same > 0 and not self.wrong

    def _grouped(self, verdict: str, key: Callable[[Finding], object]) -> list[list[Finding]]:
        groups = defaultdict(list)
        for finding in self.findings:
            if finding.verdict == verdict:
                groups[key(finding)].append(finding)
        return list(groups.values())

    def lines(self) -> Iterator[str]:
        for group in self._grouped("skipped", lambda finding: finding.detail):
            yield f"skipped, {_which(group)}\n{indent(group[0].detail, '  ')}"
        for group in self._grouped("crashed", lambda finding: finding.detail.partition("\n")[0]):
            yield f"the compiler failed, {_which(group)}\n{indent(group[0].detail, '  ')}\n  {group[0].replay}"
        for group in self._grouped("wrong", lambda finding: finding.replay):
            yield f"WRONG, {_which(group)}\n{indent(group[0].detail, '  ')}\n  {group[0].replay}"
        for program, status in self.baseline_statuses.items():
            yield f"note: with clang too, {program} ends with exit status {status}"
        yield (
            f"{_counted(self.cases, 'case')} of {_counted(self.programs, 'program')}: {self.same} same, "
            f"{self.wrong} wrong, {self.crashed} failed in the compiler, {self.skipped} skipped"
        )
        instead = f" (for {self.losing_plans}, the best plan ran instead)" if self.losing_plans else ""
        yield f"{self.ours} got our objects and {self.clangs} clang's own{instead}; {self.distinct} distinct builds ran"
        if self.lost_candidates:
            yield f"the optimiser dropped {_counted(self.lost_candidates, 'candidate')} after a crash or a failed check"


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _which(group: Sequence[Finding]) -> str:
    names = list(dict.fromkeys(finding.program for finding in group))
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"{_counted(len(group), 'case')}: {', '.join(names[:_NAMES_SHOWN])}{more}"
