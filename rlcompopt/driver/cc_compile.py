"""A run of rlcompopt-cc at -Oz or -Os.

It runs the driver's jobs itself and holds clang's object in memory. The output path therefore only ever has the final
object: a failure at any point leaves none. The search runs in a server (cc_server.py).
"""

import os
import signal
import stat
from contextlib import suppress
from pathlib import Path

from rlcompopt.compilers.llvm.jobs import STACK_USAGE, Job
from rlcompopt.compilers.objects import is_measurable
from rlcompopt.driver.cc_channel import call_server
from rlcompopt.driver.cc_clang import Clang
from rlcompopt.driver.cc_linker import uses_lto
from rlcompopt.driver.savings import note_skipped
from rlcompopt.driver.stack_usage import add_locations, parse_locations
from rlcompopt.errors import InputError
from rlcompopt.storage import write_atomic

# The driver implements these while it runs the jobs, or records its own arguments for them.
_NEEDS_DRIVER = ("-gen-cdb-fragment-path", "-fproc-stat-report", "-gen-reproducer", "-fdriver-only", "-time")
_PIPE_REASON = "an argument names a pipe"
_ASSEMBLY_REASON = "the source is assembly"


def _read_strict_setting() -> bool:
    setting = os.environ.get("RLCOMPOPT_STRICT", "").strip()
    if setting not in ("", "0", "1"):
        raise InputError(f"RLCOMPOPT_STRICT must be 0 or 1, not {setting!r}")
    return setting == "1"


def _names_pipe(flag: str) -> bool:
    """As in `FILE`, `--config=FILE` or `-include/FILE`."""
    for path in {flag, flag.partition("=")[2], flag[flag.find("/") :]}:
        with suppress(OSError, ValueError):
            if stat.S_ISFIFO(Path(path).stat().st_mode):
                return True
    return False


def _write_output(path: Path, contents: bytes) -> None:
    """A signal waits until the temporary file is renamed or removed."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        write_atomic(path, contents)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _find_file_reason(job: Job) -> str | None:
    source, output = job.resolve_path(job.source), job.resolve_path(job.output)
    if job.source == "-" or not source.is_file():
        return "the source is not a regular file"
    if job.output == "-" or (output.exists() and (not output.is_file() or output.samefile(source))):
        return "the output is not a regular file of its own"
    # /dev/stdout is a link to the file that the caller has open.
    if output.absolute().is_relative_to("/proc") or str(output).startswith(("/dev/std", "/dev/fd/")):
        return "the output is a file descriptor"
    return None if os.access(output.parent, os.W_OK) else "the output's directory is not writable"


class SizeBuild:
    def __init__(self, command: list[str], flags: list[str], environment: dict[bytes, bytes]) -> None:
        """`flags` are the user's arguments, with response files expanded."""
        self._clang, self._arguments, self._flags = Clang(command[0], environment), command[1:], flags
        self._is_strict = _read_strict_setting()

    def run(self) -> int | None:
        """Return the exit status, or None where there is nothing to optimize or record."""
        driver_flags = Job(tuple(self._flags))
        if pipe := next(filter(_names_pipe, self._flags), None):
            # Even listing the jobs could drain it.
            if {"-E", "-M", "-MM", "-fsyntax-only"} & {*self._flags} or not {"-Oz", "-Os"} & {*self._flags}:
                return None
            self._require_lenient(pipe, _PIPE_REASON, output := Path(driver_flags.output))
            return self._run_unchanged({output: _PIPE_REASON})
        jobs = self._clang.list_jobs(self._arguments)
        if not ({"-Oz", "-Os"} & {*self._flags} or any(job.level in ("-Oz", "-Os") for job in jobs)):
            return None
        reasons = self._find_reasons(jobs)
        for job, reason in reasons.items():
            is_lto_link = not job.is_clangs and uses_lto(self._flags)
            if reason and (job.generates_code or is_lto_link):
                subject = job.output if is_lto_link else job.source
                self._require_lenient(subject, reason, self._find_final_output(jobs, job))
        # An intermediate file passes its reason on, so the earliest job's stands.
        skipped = {self._find_final_output(jobs, job): reason for job, reason in reversed(reasons.items()) if reason}
        if None in reasons.values():
            return self._run_jobs(jobs, reasons, skipped)
        return self._run_unchanged(skipped) if skipped else None

    def _find_reasons(self, jobs: list[Job]) -> dict[Job, str | None]:
        """For each job that compiles, assembles or runs LTO: why it is left to clang, or None."""
        command_reason = next((f"the flag {flag}" for flag in self._flags if flag.startswith(_NEEDS_DRIVER)), None)
        if not all(job.is_clangs for job in jobs):
            command_reason = "the command also links" if "-c" not in self._flags else "the command runs another tool"
        reasons: dict[Job, str | None] = {}
        for job in jobs:
            if job.generates_code:
                reasons[job] = job.find_skip_reason() or command_reason or _find_file_reason(job)
            elif job.words[:1] == ("-cc1as",):
                reasons[job] = _ASSEMBLY_REASON
            elif not job.is_clangs and uses_lto(self._flags):
                reasons[job] = "the flag -flto"
        return reasons

    @staticmethod
    def _find_final_output(jobs: list[Job], job: Job) -> Path:
        for later in jobs[jobs.index(job) + 1 :]:
            if job.output in later.words:
                job = later
        return job.resolve_path(job.output)

    def _require_lenient(self, subject: str, reason: str, output: Path) -> None:
        if self._is_strict:
            if output.is_file() and not output.is_symlink():
                output.unlink()  # as clang removes the earlier output of a failed compile
            raise InputError(f"{subject} cannot be optimized, and RLCOMPOPT_STRICT=1: {reason}")

    def _run_unchanged(self, skipped: dict[Path, str]) -> int:
        status = self._clang.run_driver(self._arguments)
        if not status:
            self._note_skipped_files(skipped)
        return status

    @staticmethod
    def _note_skipped_files(skipped: dict[Path, str]) -> None:
        for output, reason in skipped.items():
            with suppress(OSError):
                if output.is_file():
                    note_skipped(output.read_bytes(), reason)

    def _run_jobs(self, jobs: list[Job], reasons: dict[Job, str | None], skipped: dict[Path, str]) -> int:
        # The driver's own warnings, -v and -MJ.
        if status := self._clang.run_driver(["-fdriver-only", *self._arguments]):
            return status
        self._repair_compilation_database(jobs[0].directory)
        failed_outputs: set[str] = set()
        try:
            for job in jobs:
                is_optimized = job in reasons and not reasons[job]
                if job.source in failed_outputs or (
                    self._compile(job) if is_optimized else self._clang.run_job(job)[0]
                ):
                    failed_outputs.add(job.output)
        finally:
            for job in jobs:
                if job.resolve_path(job.output) != self._find_final_output(jobs, job):
                    job.resolve_path(job.output).unlink(missing_ok=True)
        if not failed_outputs:
            self._note_skipped_files(skipped)
        return int(bool(failed_outputs))

    def _repair_compilation_database(self, directory: Path) -> None:
        """-MJ lists the driver's arguments, among them our -fdriver-only."""
        joined = [flag[3:] for flag in self._flags if flag.startswith("-MJ") and flag != "-MJ"]
        for name in (*Job(tuple(self._flags)).values("-MJ"), *joined):
            if (path := directory / name).is_file():
                path.write_bytes(path.read_bytes().replace(b'"-fdriver-only", ', b""))

    def _compile(self, job: Job) -> int:
        output, stack_usage_name = job.resolve_path(job.output), job.value(STACK_USAGE)
        output.unlink(missing_ok=True)
        status, (own_object, *own_stack_usage) = self._clang.run_job(
            job, ["-o", STACK_USAGE][: 1 + bool(stack_usage_name)]
        )
        if status:
            return status
        contents, stack_usage = self._optimize(job, own_object)
        if stack_usage_name:
            text = self._locate_stack_usage(job, stack_usage, *own_stack_usage) if stack_usage else own_stack_usage[0]
            # As clang, which creates the file for the first function.
            if text:
                (job.directory / stack_usage_name).write_bytes(text)
        _write_output(output, contents)
        return 0

    def _optimize(self, job: Job, own_object: bytes) -> list[bytes]:
        """The object to write, and its stack usage unless it is `own_object`."""
        # -fstack-usage adds source locations to the IR, which must not change the search.
        job = job.remove_option(STACK_USAGE)
        if not is_measurable(own_object):
            reason = f"the target {job.value('-triple')} has neither ELF nor WebAssembly objects"
        elif (bitcode := self._clang.repeat_job(Job(tuple(job.front_end())), "-o")) is None:
            reason = "an input cannot be read twice, as from a pipe"
        else:
            directory, words, flags = str(job.directory.absolute()), "\0".join(job.words), "\0".join(self._flags)
            *result, skip_reason = call_server(own_object, bitcode, *map(os.fsencode, (directory, words, flags)))
            if not (reason := os.fsdecode(skip_reason)):
                return result
        self._require_lenient(job.source, reason, job.resolve_path(job.output))
        note_skipped(own_object, reason)
        return [own_object, b""]

    def _locate_stack_usage(self, job: Job, stack_usage: bytes, own_stack_usage: bytes) -> bytes:
        locations = parse_locations(own_stack_usage)
        if parse_locations(stack_usage).keys() - locations.keys():
            # We kept a function that clang inlined. With no passes, clang lists them all.
            unoptimized = Job((*job.remove_option("-dependency-file").words, "-disable-llvm-passes", "-w"))
            report = self._clang.repeat_job(unoptimized.replace_value("-o", os.devnull), STACK_USAGE)
            locations = parse_locations(report or b"") | locations
        return add_locations(stack_usage, locations, os.fsencode(job.source))
