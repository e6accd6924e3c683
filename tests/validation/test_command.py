import json
import os
import shutil
import signal
import subprocess
import sysconfig
import time
from pathlib import Path

import psutil
import pytest
from polling import has_exited, wait_until

import rlcompopt
from rlcompopt.cli.main import main
from rlcompopt.compilers.llvm.compiler import LlvmSession
from rlcompopt.driver.tuning import Tuned, code_digest, store
from rlcompopt.errors import CompilerFailure
from rlcompopt.validation import building
from rlcompopt.validation.bench import digest_of

MAIN = """
int printf(const char *, ...), known(void);
int main(int count, char **words) { printf("%s %d\\n", words[count - 1], known()); return count - 1; }
"""
# The answer depends on inlining, so any pipeline that does not inline is "wrong".
KNOWN = """
static int is_known(int x) { return __builtin_constant_p(x); }
int known(void) { return is_known(1); }
"""


def write(name, text):
    Path(name).write_text(text)
    return name


def cases_in(journal):
    return [json.loads(line) for line in Path(journal).read_text().splitlines()[1:]]


def test_the_objects_are_those_that_optimize_writes(validate, samples):
    shutil.copy(samples["calculator"], "a.c")
    assert validate("a.c", "--journal", "run.jsonl")["ours"] == 1
    rlcompopt.optimize("a.c", "a.o")
    assert cases_in("run.jsonl")[0]["objects"] == digest_of((Path("a.o").read_bytes(),))


def test_the_level_applies_to_both_builds_and_to_the_replay(validate, replay, samples):
    files = write("main.c", MAIN), write("known.c", KNOWN)
    (finding,) = validate(*files, "--run={} x", "--level=Os", "--passes=sroa", status=1)["findings"]
    assert "--level=Os" in finding["replay"] and replay(finding) == finding
    shutil.copy(samples["calculator"], "a.c")
    validate("a.c", "--level=Os", "--journal=run.jsonl")
    subprocess.run([Path(sysconfig.get_path("scripts"), "rlcompopt-cc"), "-Os", "-c", "a.c"], check=True)
    assert cases_in("run.jsonl")[0]["objects"] == digest_of((Path("a.o").read_bytes(),))


def test_a_wrong_plan_is_shrunk_to_the_file_that_matters(validate, replay):
    files = write("the main.c", MAIN), write("known $x.c", KNOWN)
    plan = "sroa,lower-constant-intrinsics,inline;-main;known=gvn,frame-pointer;*=dse;>constmerge;@no-lsr"
    report = validate(*files, "--run", "{} 'a word'", "--passes", plan, "--", "-DUNUSED=a b", status=1)
    (finding,) = report["findings"]
    assert finding["passes"] == ["clang", ";*="]
    assert finding["detail"] == "line 1 of the output is 'a word 0', not 'a word 1'"
    assert report["baseline_statuses"] == {"the main.c and 1 more": 1}
    assert replay(finding) == finding


def test_a_wrong_plan_in_the_tuning_file_is_found_and_printed(validate, llvm, capfd):
    # No check can see undefined behaviour. With the sum inlined, clang assumes that it does not overflow.
    overflowing = """
        volatile int maximum = 2147483647; static int increment(int x) { return x + 1; }
        int known(void) { int x = maximum; return increment(x) > x; }
    """
    files = write("main.c", MAIN), write("known.c", overflowing)
    tuned = Tuned("known.c", "", "prepare;*=dse", 1, 2, own_measure=True)
    store(llvm, Path("rlcompopt-tuning.json"), code_digest(llvm, llvm.read(Path("known.c"))), tuned)
    assert main(["validate", *files, "--run", "{} x"]) == 1
    assert capfd.readouterr().out.splitlines()[:3] == [
        "WRONG, 1 case: main.c and 1 more",
        "  line 1 of the output is 'x 0', not 'x 1'",
        "  rlcompopt validate main.c known.c '--run={} x' --passes=clang '--passes=;*='",
    ]


def test_objects_are_linked_as_they_are_and_the_status_is_compared(validate, llvm):
    write("main.c", "int known(void); double cos(double); int main() { return cos(known()) < 1; }")
    subprocess.run([llvm.tool("clang"), "-c", "main.c"], check=True)
    files = "main.o", write("known.c", KNOWN)
    assert validate(*files, "--passes", "sroa,inline")["same"] == 1
    assert validate(*files, "--passes", "sroa", status=1)["findings"][0]["detail"] == "exit status 0, not 1"


def test_a_build_that_does_not_link_is_wrong(validate):
    write("a.c", "void nowhere(void); int main() { int never = 0; if (never) nowhere(); }")
    (finding,) = validate("a.c", "--passes", "dse", status=1)["findings"]
    assert finding["verdict"] == "wrong" and "nowhere" in finding["detail"]


def test_a_lost_weak_symbol_is_wrong_although_the_program_runs(validate, monkeypatch):
    write("a.c", "__attribute__((weak)) int hook(void) { return 1; } int main() {}")

    def drop_the_hook(session, pipeline):
        session.load(session.compiler.extract(session.program, 1) if "gvn" in pipeline else session.program)

    monkeypatch.setattr(building, "carry_out", drop_the_hook)
    (finding,) = validate("a.c", "--passes", "sroa,gvn,dse", status=1)["findings"]
    assert (finding["passes"], finding["detail"]) == (["gvn"], "a.c exports other symbols: -hook (weak)")


def test_a_failure_of_the_compiler_is_counted_apart(validate, monkeypatch):
    step = LlvmSession.step

    def fail_on_sroa(session, passes, *readings):
        if "sroa" in passes:
            raise CompilerFailure("LLVM crashed")
        return step(session, passes, *readings)

    monkeypatch.setattr(LlvmSession, "step", fail_on_sroa)
    report = validate("--hazards", "varargs", "--random", 12)
    assert report["crashed"] and report["same"] and report["crashed"] + report["same"] == 12
    assert {(each["verdict"], each["detail"]) for each in report["findings"]} == {("crashed", "LLVM crashed")}


@pytest.mark.parametrize(
    ("source", "words", "reason"),
    [
        ("int main( {", [], "cannot build it"),
        ("int f(void); int main() { return f(); }", [], "cannot build it"),
        ("int main() { for (;;); }", ["--run-seconds", 0.1], "runs for more than 0.1 s"),
        ("int main() { __builtin_trap(); }", [], "the baseline fails"),
        ("int main() {}", ["--run", "./absent {}"], "exit status 127"),
        (
            "static int f(void) { return 0; } int main() { return f(); }",
            ["--run", "{}; echo $$"],
            "two runs of the baseline differ",
        ),
    ],
)
def test_a_useless_baseline_is_reported_and_is_no_success(validate, source, words, reason):
    report = validate(write("a.c", source), "--passes", "dse", *words, status=1)
    assert (report["cases"], report["skipped"]) == (1, 1) and reason in report["findings"][0]["detail"]


def test_a_run_goes_on_from_its_journal_unless_a_header_changed(validate, cli):
    write("limit.h", "enum { LIMIT = 3 };")
    write("a.c", '#include "limit.h"\nint main(int n, char **_) { while (n < LIMIT) n *= 2; return n - 4; }')
    words = ["a.c", "--run", "echo >>runs; {}", "--random", 6, "--journal", "run.jsonl"]
    whole = validate(*words)
    assert len(Path("runs").read_text()) == 2 + whole["distinct"]
    lines = Path("run.jsonl").read_text().splitlines(keepends=True)
    write("run.jsonl", "".join(lines[:-1]) + lines[-1][:20])
    write("runs", "")
    assert validate(*words) == whole and len(Path("runs").read_text()) <= 3 and len(cases_in("run.jsonl")) == 6
    write("limit.h", "enum { LIMIT = 4 };")
    assert "other sources" in cli("validate", "--run-seconds=60", *words, fails=True)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_command(command, tmp_path, how):
    (tmp_path / "a.c").write_text("int pause(void); int main() { pause(); }")
    words = ["validate", "a.c", "--passes=dse", "--run-seconds=600", "--run", "{} & touch started; {}"]
    process = psutil.Popen(
        [*command, *words],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        # A test run in the background would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (tmp_path / "started").exists():
        assert process.poll() is None
        time.sleep(0.02)
    children = process.children(recursive=True)
    process.send_signal(how)
    assert process.wait(120) == (130 if how == signal.SIGINT else -how)
    wait_until(lambda: all(map(has_exited, children)))
    assert len(children) >= 3 and (how == signal.SIGKILL or not list(tmp_path.glob("rlcompopt-*")))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.c"], "no such file"),
        (["a.c", "absent.a"], "no such file"),
        (["a.c", "--run", "make test"], "must hold {}"),
        (["--run", "{} x"], "name its files"),
        (["--hazards", "thread"], "threads"),
        (["--passes", "gvm"], "unknown llvm pass"),
        (["a.c", "--passes", "gvn", "--passes", "dse"], "once for each source"),
        (["--compiler", "compilergym"], "--passes or --random"),
        (["--compiler", "compilergym", "--passes=-lowerinvoke"], "unknown compilergym pass"),
        (["--compiler", "compilergym", "--level=Os"], "--level"),
        (["--run-seconds", "nan"], "above 0"),
        (["--csmith", 10**12], "at most"),
        (["--link-flags", "'"], "--link-flags"),
        (["--policy", "absent"], "absent"),
        (["a.c", "--journal", "a.c"], "of another kind"),
        (["a.c", "--", "-flto"], "-flto"),
        (["a.c", "--", "--target=thumbv7em-none-eabi"], "only programs for Linux"),
    ],
)
def test_bad_input_is_named(validate, cli, words, message):
    write("a.c", "int main() {}")
    assert message in cli("validate", *words, fails=True)
    assert Path("a.c").read_text() == "int main() {}"
