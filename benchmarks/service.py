"""The service binary of CompilerGym 0.2.5, which the compilergym compiler must agree with.

It runs commands for whoever reaches it, so it gets a Unix socket in a folder that only this user can enter.
"""

import ast
import os
import re
import shutil
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import grpc
import xxhash
from google.protobuf import any_pb2, descriptor_pool, message_factory

from rlcompopt import paths
from rlcompopt.compilers.packages import compiler_gym_files
from rlcompopt.compilers.processes import tied
from rlcompopt.compilers.toolchain import conda_toolchain, install_once
from rlcompopt.errors import CompilerFailure

FAILED = ("failed", "failed")
BINARY, SECONDS = "compiler_gym-llvm-service", 300
# It has no flag for its address, and puts the first of these before the value of --port.
EVERY_INTERFACE, UNIX_SOCKET = b"0.0.0.0:", b"unix:///"
# Loading a program runs these for byte sizes that nothing here reads, and that fail on some published programs.
STAND_INS = {"clang": "exec cat >/dev/null", "llvm-size": r"printf 'text\n0\t0\n'"}
# A step must never be sent twice.
CHANNEL = (("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0))
# A value or a block where it is used, and a block where it starts. Types start with a percent sign too.
LOCAL_NAME = re.compile(r'%(?!"?(?:struct|class|union)\.)("[^"]*"|[-\w$.]+)|^("[^"]*"|[-\w$.]+)(?=:)', re.MULTILINE)


def old_tinfo():
    """A library that the binary needs, and that today's systems lack."""
    return conda_toolchain("ncurses-5.9", ["ncurses==5.9"]) / "lib" / "libtinfo.so.5"


def _write_program(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    path.chmod(0o755)


def _fill(folder):
    binaries = compiler_gym_files() / "envs" / "llvm" / "service"
    binary = (binaries / BINARY).read_bytes()
    assert binary.count(EVERY_INTERFACE) == 1, "not the pinned binary"
    _write_program(folder / BINARY, binary.replace(EVERY_INTERFACE, UNIX_SOCKET))
    shutil.copy(binaries / "libLLVMPolly.so", folder)
    shutil.copy(old_tinfo(), folder)
    for name, script in STAND_INS.items():
        _write_program(folder / "llvm-v0" / "bin" / name, f"#!/bin/sh\n{script}\n".encode())


@cache
def _protocol():
    """From the descriptor in a generated _pb2.py, which today's protobuf refuses to import."""
    source = (compiler_gym_files() / "service" / "proto" / "compiler_gym_service_pb2.py").read_bytes()
    keywords = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.keyword))
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(next(ast.literal_eval(each.value) for each in keywords if each.arg == "serialized_pb"))
    return pool


def _message(name):
    return message_factory.GetMessageClass(_protocol().FindMessageTypeByName(f"compiler_gym.{name}"))


class Service:
    def __init__(self, process, channel):
        self.process, self._channel = process, channel
        spaces = self._call("GetSpaces")
        self._observations = [space.name for space in spaces.observation_space_list]
        actions = spaces.action_space_list[0].space.any_value.value
        self.actions = tuple(_message("CommandlineSpace").FromString(actions).name)

    def _call(self, method, **fields):
        request, reply = _message(f"{method}Request"), _message(f"{method}Reply")
        path = f"/compiler_gym.CompilerGymService/{method}"
        try:
            return self._channel.unary_unary(path, request.SerializeToString, reply.FromString)(
                request(**fields), timeout=SECONDS
            )
        except grpc.RpcError as error:
            raise CompilerFailure(f"CompilerGym's service: {error.details()}") from None

    def start(self, bitcode):
        """The number of a new session."""
        uri = f"benchmark://contents/{xxhash.xxh3_128_hexdigest(bitcode)}"
        return self._call("StartSession", benchmark={"uri": uri, "program": {"contents": bitcode}}).session_id

    def step(self, session, passes):
        """The IR, the instruction count, Autophase and the count of -Oz."""
        wanted = ("Ir", "IrInstructionCount", "Autophase", "IrInstructionCountOz")
        ir, count, autophase, oz = self._call(
            "Step",
            session_id=session,
            action=[{"int64_value": self.actions.index(name)} for name in passes],
            observation_space=[self._observations.index(name) for name in wanted],
        ).observation
        return ir.string_value, count.int64_value, list(autophase.int64_tensor.value), oz.int64_value


@contextmanager
def running():
    home = install_once(paths.cache("toolchains", "compilergym-service-0.2.5"), _fill)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        # Through the working directory, because a socket's whole path may have only 107 bytes.
        command = [home / BINARY, f"--working_dir={folder}", "--port=proc/self/cwd/socket", "--minloglevel=2"]
        environment = {"COMPILER_GYM_SITE_DATA": str(home), "HOME": folder, "PATH": os.defpath}
        errors = stack.enter_context(Path(folder, "errors").open("w+"))
        process = stack.enter_context(tied(command, env=environment, cwd=folder, stderr=errors))
        while not Path(folder, "pid.txt").exists():
            assert process.poll() is None, Path(errors.name).read_text()
            time.sleep(0.002)
        channel = stack.enter_context(grpc.insecure_channel(f"unix:///proc/{process.pid}/cwd/socket", CHANNEL))
        yield Service(process, channel)


class Ir(str):
    """Equal whatever its local names. The two builds of LLVM cut long ones differently, and -scalarizer swaps some."""

    __hash__ = None

    def __eq__(self, other):
        return str.__eq__(self, other) or (isinstance(other, Ir) and self._numbered() == other._numbered())

    def _numbered(self):
        def renamed(function):
            numbers = {}
            return LOCAL_NAME.sub(lambda name: f"%{numbers.setdefault(name[1] or name[2], len(numbers))}", function[0])

        return re.sub(r"(?ms)^define .*?^}$", renamed, re.sub("  +", " ", self))


def _until_failure(states):
    found = []
    try:
        for ir, *figures in states:
            is_same = found and str.__eq__(ir, found[-1][0])
            found.append((found[-1][0] if is_same else Ir(ir), *figures))
    except CompilerFailure:
        found.append(FAILED)
    return found


def their_episode(program, passes):
    """What `Service.step` gives at the start and after each pass."""

    def states():
        with running() as service:
            session = service.start(program.bitcode)
            for step in [(), *zip(passes)]:
                yield service.step(session, step)

    return _until_failure(states())


def our_episode(compiler, program, passes):
    def states():
        oz = compiler.baseline(program, "instructions")
        with compiler.loaded(program) as session:
            for step in [(), *zip(passes)]:
                count, autophase = session.step(step, "instructions", "autophase")
                yield session.observe("ir"), count, autophase.tolist(), oz

    return _until_failure(states())
