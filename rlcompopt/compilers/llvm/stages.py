"""Carry out plans on one program."""

from collections import Counter
from functools import cached_property

import msgspec

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.disassembly import parse_frame_sizes
from rlcompopt.compilers.llvm.baseline import Baseline, GeneratedCode
from rlcompopt.compilers.llvm.compiler import LlvmCompiler, LlvmSession
from rlcompopt.compilers.llvm.definition import definition
from rlcompopt.compilers.llvm.ir_text import FloatConstants, read_float_constants
from rlcompopt.compilers.llvm.plan import OZ, SETTINGS, Passes, Pipeline, Plan, Sizes, part_settings, split_passes
from rlcompopt.compilers.llvm.view import View
from rlcompopt.compilers.objects import function_sizes, object_size
from rlcompopt.compilers.program import Program
from rlcompopt.compilers.session import Session
from rlcompopt.errors import InputError, require_choice

# Without it the inliner gives up on a large callee before it reads the decision.
_READ_DECISIONS = "-inline-cost-full"
_FINISH = "finish"

# A pipeline, its options, and a pattern for the text of functions that it skips.
_Step = tuple[str, tuple[str, ...], str]


def function_passes(compiler: LlvmCompiler) -> Passes:
    """The passes that can run on one function."""
    defined = definition()
    whole = {defined.spelling(name).pipeline for name in defined.module_passes}
    return tuple(name for name in compiler.actions if compiler.passes[name].pipeline not in whole)


def check_plan(compiler: LlvmCompiler, plan: Plan) -> Plan:
    compiler.check_passes(plan.module + plan.last)
    used = {name for sequence in (plan.others, *plan.functions.values()) for name in sequence} - {*SETTINGS}
    if wrong := sorted({*compiler.check_passes(sorted(used))} - {*function_passes(compiler)}):
        raise InputError(f"{wrong[0]} works on a whole module, and cannot be in a function's sequence")
    _generator_options(plan)
    return plan


def _generator_options(plan: Plan) -> tuple[str, ...]:
    known = definition().generator_options
    names = dict.fromkeys(require_choice("code generator option", name, known) for name in plan.generator)
    return tuple(word for name in names for word in known[name].split())


def first_generator_options(program: Program) -> tuple[str, ...]:
    listed = definition().first_generator_options.items()
    return next((names for start, names in listed if program.target.triple.startswith(start)), ())


def parse_pipeline(compiler: Compiler, text: str) -> Pipeline:
    if ";" not in text:
        return compiler.check_passes(split_passes(text))
    if not isinstance(compiler, LlvmCompiler):
        raise InputError("plans need the llvm compiler")
    return check_plan(compiler, Plan.parse(text))


def _get_clang_pipeline(compiler: LlvmCompiler, level: str) -> str:
    """clang's passes at `level`. The module stage that follows still needs the bodies of external functions."""
    pipeline = compiler.passes[OZ].pipeline.replace("elim-avail-extern,", "")
    if level == "-Os":
        pipeline = pipeline.replace("no-header-duplication", "header-duplication")
        pipeline = pipeline.replace(";vectorize-forced-only", ";no-vectorize-forced-only")
    return pipeline


def _resolve_steps(session: LlvmSession, passes: Passes) -> list[_Step]:
    patterns = definition().safeguards.skip_patterns.items()
    by_pipeline = {session.compiler.passes[name].pipeline: pattern for name, pattern in patterns}
    return [(pipeline, options, by_pipeline.get(pipeline, "")) for pipeline, options in session.spelled(passes)]


def _run_module_stage(session: Session, plan: Plan) -> None:
    assert isinstance(session, LlvmSession)
    compiler, program, pinned = session.compiler, session.program, sorted(plan.pinned)
    if plan.starts_from_clang:
        session.load(msgspec.structs.replace(program, bitcode=compiler.get_clang_decisions(program).bitcode))
    else:
        steps = [
            (pipeline, (*options, _READ_DECISIONS) if "inline" in pipeline else options, skip_pattern)
            for pipeline, options, skip_pattern in _resolve_steps(session, plan.module)
        ]
        if pinned:
            session.worker.call("run_clang_pipeline", _get_clang_pipeline(compiler, program.level), pinned)
        session.worker.call("run_module_stage", steps, plan.inlining, pinned)
    session.history = None


def _run_function_stage(session: Session, plan: Plan) -> None:
    assert isinstance(session, LlvmSession)

    def joined(sequence: Passes) -> tuple[list[_Step], Passes]:
        """As few calls as the options allow, since setting one up takes longer than most passes on one function."""
        passes, settings = part_settings(sequence)
        steps: list[_Step] = []
        for pipeline, options, skip_pattern in _resolve_steps(session, passes):
            if steps and steps[-1][1:] == (options, "") and not skip_pattern:
                pipeline = f"{steps.pop()[0]},{pipeline}"
            steps.append((pipeline, options, skip_pattern))
        return steps, settings

    groups = [(*joined(sequence), names) for sequence, names in plan.groups().items()]
    session.worker.call("run_function_stage", [*groups, ([], (), sorted(plan.pinned)), (*joined(plan.others), None)])
    session.generator_options = _generator_options(plan)
    session.step([_FINISH, *plan.last])


def carry_out(session: Session, pipeline: Pipeline) -> None:
    """Apply a pipeline to the program that the session has loaded."""
    if isinstance(pipeline, Plan):
        _run_module_stage(session, pipeline)
        _run_function_stage(session, pipeline)
    else:
        session.step(pipeline)


def read_constants_to_check(session: Session, baseline: Baseline | None) -> FloatConstants | None:
    return read_float_constants(session.observe("ir")) if baseline and baseline.float_constants is not None else None


class Staged:
    """A program after the module stage of `plan`, from which any choice of sequences can be measured."""

    def __init__(self, compiler: LlvmCompiler, program: Program, plan: Plan) -> None:
        self.compiler, self.plan = compiler, plan
        with compiler.loaded(program) as session:
            _run_module_stage(session, plan)
            self.program = msgspec.structs.replace(program, bitcode=session.observe("bitcode"))

    @cached_property
    def view(self) -> View:
        with self.compiler.loaded(self.program) as session:
            return View(session.observe("graph"), session.worker.call("function_names"))

    def isolated(self, name: str) -> Program:
        """A program with the code of this function alone."""
        with self.compiler.loaded(self.program) as session:
            session.worker.call("isolate", name)
            return msgspec.structs.replace(self.program, bitcode=session.observe("bitcode"))

    def measure(self, functions: dict[str, Passes], others: Passes, baseline: Baseline | None = None) -> Sizes:
        """Generate code once, measure each function, and check the object if there is a `baseline`.

        The plan's last passes do not run: a function that has been merged away would have no size of its own.
        """
        with self.compiler.loaded(self.program) as session:
            _run_function_stage(
                session, msgspec.structs.replace(self.plan, functions=functions, others=others, last=())
            )
            constants, names = read_constants_to_check(session, baseline), session.worker.call("group_functions")
            if baseline and baseline.reads_assembler_files:
                contents, stack_usage = session.generate_with_stack_usage()
                frame_sizes = parse_frame_sizes(stack_usage)
            else:
                contents, frame_sizes = session.worker.call("emit_with_frame_sizes", session.generator_options)
        sizes: Counter[str] = Counter()
        for name, size in zip(names, function_sizes(contents, len(names)), strict=False):
            sizes[name] += size
        violations = baseline.find_violations(GeneratedCode(contents, frame_sizes, constants)) if baseline else ()
        return Sizes(object_size(contents), dict(sizes), tuple(violations))
