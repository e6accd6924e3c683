"""How a step of Llvm-v0 divides into LLVM's passes and all the rest, which is ours."""

from operations import timed

from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.definition import library
from rlcompopt.compilers.workers.client import Origin


def clock_workers():
    """For environments that are made from now on."""
    LlvmCompiler.origin = Origin("clocked", library)


def divided_steps(env, program, passes):
    """The mean seconds of a step that are inside LLVM, and that are ours."""
    env.reset(options={"program": program})
    worker, actions = env.unwrapped._session.worker, [env.unwrapped.actions.index(name) for name in passes]
    before = worker.call("seconds_in_passes")
    whole = sum(timed(env.step, action) for action in actions)
    inside = worker.call("seconds_in_passes") - before
    return inside / len(passes), (whole - inside) / len(passes)
