"""The compiler of rlcompopt-cc, which generates code with the arguments of a `clang -cc1` job."""

from rlcompopt.compilers.clang import NO_PASSES, run_tool
from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.jobs import Job
from rlcompopt.compilers.program import Program
from rlcompopt.errors import CompilerFailure, InputError

_NO_PASSES = NO_PASSES[-1]


class JobCompiler(LlvmCompiler):
    """For programs whose flags are those of a job."""

    def _compile(self, program: Program, bitcode: bytes, *mode: str) -> bytes:
        """`mode` has the driver's spelling."""
        arguments = [argument for argument in Job(program.flags).code_generation() if argument != _NO_PASSES]
        if "-emit-llvm" in mode:
            arguments[arguments.index("-emit-obj")] = "-emit-llvm-bc"
        arguments += [argument for argument in mode if argument not in ("-Xclang", "-emit-llvm")]
        try:
            done = run_tool(self.tool("clang"), arguments, program.name, bitcode, program.directory)
        except InputError as error:
            raise CompilerFailure(str(error)) from None
        # The diagnostics that the user saw were for clang's object. -Wframe-larger-than must hold for ours too.
        if done.stderr and _NO_PASSES in mode:
            raise CompilerFailure(done.stderr.decode(errors="replace"))
        return done.stdout
