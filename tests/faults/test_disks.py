"""A full disk, a damaged cache, and two runs in one place."""

import json
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from rlcompopt import InputError, ToolchainError
from rlcompopt.compilers.clang import run_tool
from rlcompopt.compilers.toolchain import install_once
from rlcompopt.corpus.build import Builder
from rlcompopt.corpus.selection import select
from rlcompopt.corpus.sources import Manifest, folder_sources
from rlcompopt.corpus.store import Corpus
from rlcompopt.driver.savings import note_saving
from rlcompopt.search.coreset import load_coreset
from rlcompopt.search.labels import LabelHeader, label_programs, merge_labels, read_labels
from rlcompopt.search.records import Label
from rlcompopt.storage import Journal, holding, write_atomic
from rlcompopt.training.data import split_programs
from rlcompopt.training.online.programs import choose_programs
from rlcompopt.training.tracking import Tracker, read_metrics


@pytest.fixture
def coreset(llvm):
    shipped = load_coreset("default", llvm)
    return replace(shipped, sequences=shipped.sequences[:1])


@pytest.fixture
def projects_are_code(code, monkeypatch):
    monkeypatch.setattr(Manifest, "sources", lambda *_: folder_sources(code))


def test_a_record_that_does_not_fit_is_an_error_and_the_journal_goes_on(coreset, room_for, tmp_path):
    path = tmp_path / "labels.jsonl"
    with closing(Journal(path, LabelHeader(coreset=coreset), Label)) as journal:
        journal.append(Label("first", "suite"))
        with pytest.raises(OSError, match=r"labels\.jsonl"), room_for(path.stat().st_size + 10):
            journal.append(Label("second", "suite"))
        journal.append(Label("third", "suite"))
        assert [label.program for label in journal.records] == ["first", "third"]


def test_a_line_of_metrics_that_does_not_fit_is_an_error_and_is_not_cut(room_for, tmp_path):
    with closing(Tracker(tmp_path, {})) as tracker:
        tracker.log(1, {"loss": 3})
        with pytest.raises(OSError, match=r"metrics\.jsonl"), room_for((tmp_path / "metrics.jsonl").stat().st_size + 5):
            tracker.log(2, {"loss": 2})
        tracker.log(3, {"loss": 1})
    assert [line["step"] for line in read_metrics(tmp_path)] == [1, 3]


def test_a_file_that_does_not_fit_leaves_the_earlier_one(room_for, tmp_path):
    write_atomic(tmp_path / "a.o", b"earlier")
    with pytest.raises(OSError, match=r"a\.o'"), room_for(100):
        write_atomic(tmp_path / "a.o", bytes(1000))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_an_installation_that_does_not_fit_gives_its_room_back(room_for, tmp_path):
    with pytest.raises(ToolchainError, match="RLCOMPOPT_CACHE"), room_for(100):
        install_once(tmp_path / "tool", lambda folder: (folder / "library").write_bytes(bytes(1000)))
    assert not (tmp_path / "tool").exists()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"cut")])
def test_a_damaged_installation_is_made_again(tmp_path, damage):
    def fill(folder):
        (folder / "lib").mkdir()
        (folder / "lib" / "a library").write_bytes(bytes(1000))

    library = install_once(tmp_path / "tool", fill) / "lib" / "a library"
    damage(library)
    install_once(tmp_path / "tool", fill)
    assert library.read_bytes() == bytes(1000)
    install_once(tmp_path / "tool", None)


def test_an_installation_of_the_first_release_is_kept(tmp_path):
    (tmp_path / ".complete").touch()
    assert install_once(tmp_path, None) == tmp_path


def test_a_clang_that_cannot_start_is_not_blamed_on_the_source(llvm, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    without_libraries = tmp_path / "bin" / "clang"
    without_libraries.write_bytes(llvm.tool("clang").read_bytes()[:8192])
    without_libraries.chmod(0o755)
    with pytest.raises(ToolchainError, match="damaged\n"):
        run_tool(without_libraries, ["-c", "a.c"], "a.c")
    monkeypatch.setenv("RLCOMPOPT_CACHE", str(tmp_path.parent))
    with pytest.raises(ToolchainError, match=f"damaged; delete {tmp_path} "):
        run_tool(without_libraries, ["-c", "a.c"], "a.c")


def test_a_cache_that_cannot_be_written_fails_no_build(llvm, code, monkeypatch):
    contents = llvm.oz_object(llvm.read(code / "a.c"))
    monkeypatch.setenv("RLCOMPOPT_CACHE", str(code / "a.c" / "cache"))
    assert note_saving(contents, 1, False) is None


def test_a_build_tries_failed_files_again(cli, llvm, code, projects_are_code):
    words = ["corpus", "build", "--project", "lua", "--corpus", "corpus"]
    for name in "ab":
        (code / f"{name}.h").rename(f"{name}.h")
    assert "2 files failed" in cli(*words, fails=True)
    for name, count in (("a", 1), ("b", 2)):
        Path(f"{name}.h").rename(code / f"{name}.h")
        cli(*words)
        assert len(select(llvm, "test", Path("corpus"))) == count


def test_two_builds_of_one_corpus_share_the_work(llvm, projects_are_code, monkeypatch):
    reads, read, both = [], llvm.read, threading.Barrier(2)
    monkeypatch.setattr(llvm, "read", lambda path, *rest: reads.append(path.name) or read(path, *rest))

    def build(_):
        both.wait()
        return Builder(llvm, Corpus("llvm", Path("corpus")), jobs=1).build(projects=["lua"])

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(build, range(2))
    assert (first, len(first[0].entries), reads) == (second, 2, ["a.c", "b.c"])


def test_a_built_corpus_is_only_read(cli, projects_are_code):
    words = ["corpus", "build", "--project", "zlib", "--corpus", "corpus"]
    cli(*words)
    for lock in Path("corpus").rglob("*.lock"):
        lock.unlink()
    before = sorted(Path("corpus").rglob("*"))
    assert "zlib.functions" in cli(*words)
    assert sorted(Path("corpus").rglob("*")) == before


def test_a_finished_project_is_never_added_to_or_replaced(cli, code):
    cli("corpus", "add", code, "--corpus", "corpus", "--functions", 0)
    before = Path("corpus/llvm/code/index.json").read_text()
    for options in ([], ["--split", "test"], ["--name", "code.functions"]):
        assert "is taken" in cli("corpus", "add", code, "--corpus", "corpus", *options, fails=True)
    assert Path("corpus/llvm/code/index.json").read_text() == before


@pytest.mark.parametrize(
    ("words", "held"),
    [
        (["evaluate", "-o", "out"], "out/results.json"),
        (["heads", "-o", "out"], "out/heads.safetensors"),
        (["coreset", "-o", "out.json"], "out.json"),
        (["label", "-o", "out.jsonl"], "out.jsonl"),
    ],
)
def test_a_second_run_into_the_same_output_is_refused(cli, code, words, held):
    with holding(Path(held)):
        assert "another run is writing" in cli(*words, "--programs", code, fails=True)


def test_other_files_are_not_overwritten(cli, code):
    for name in ("report.html", "policy.safetensors", "notes.jsonl"):
        Path(name).write_text('{"mine": 1}')
    assert "earlier results" in cli("evaluate", "--programs", code, "-o", ".", fails=True)
    assert "earlier run" in cli("heads", "--programs", code, "-o", ".", fails=True)
    assert "another kind" in cli("label", "--programs", code, "-o", "notes.jsonl", fails=True)
    assert "is a folder" in cli("label", "--programs", code, "-o", ".", fails=True)
    assert {path.read_text() for path in Path().glob("[!.]*.*")} == {'{"mine": 1}'}


def test_labels_follow_a_header_and_flags_that_leave_the_bitcode_alone(llvm, code, coreset):
    (code / "a.c").write_text('#include "a.h"\nint x[STEP] = {1}; char y = 1; long z = 1; int f(void) { return 0; }')

    def labelled(*flags):
        label_programs(llvm, coreset, select(llvm, "code/a.c", flags=flags), Path("labels.jsonl"), 1)
        return read_labels(Path("labels.jsonl"))[1]["code/a.c"]

    plain, in_sections = labelled(), labelled("-fdata-sections")
    assert plain.digest == in_sections.digest
    assert plain.baseline != in_sections.baseline
    (code / "a.h").write_text("#define STEP 100")
    assert labelled().baseline > plain.baseline + 390


def test_labels_are_not_held_in_memory(llvm, code, coreset):
    label = Label("", "suite", "digest", 1, 1, (tuple(range(1000, 3000)),))
    with closing(Journal(Path("shard.jsonl"), LabelHeader(coreset=coreset), Label)) as journal:
        for number in range(100):
            journal.append(replace(label, program=str(number)))
    items = [select(llvm, "code/a.c")[0]._replace(name=str(number)) for number in range(100)]
    tracemalloc.start()
    merged = merge_labels(coreset, items, [Path("shard.jsonl")], Path("labels.jsonl"))
    resumed = label_programs(llvm, coreset, [], Path("labels.jsonl"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert merged == resumed == (100, 0, 0)
    assert peak < Path("labels.jsonl").stat().st_size


def test_a_held_out_file_is_held_out_however_it_is_spelled(llvm, code):
    from rlcompopt.cli.online import online_config

    Path("link").symlink_to("code")
    for validation in ("code/a.c", "link/a.c"):
        data = online_config(["data.train=code", f"data.validation={validation}"]).data
        assert [Path(item.name).name for item in choose_programs(llvm, data).train] == ["b.c"]
        assert [Path(item.name).name for item in split_programs(llvm, data)[0]] == ["b.c"]


def test_an_output_that_cannot_be_written_stops_no_other(cli, code, monkeypatch):
    def write(path, data):
        write_atomic(Path("code/a.c", path) if path.name == "a.o" else path, data)

    monkeypatch.setattr("rlcompopt.driver.optimize.write_atomic", write)
    assert "code/a.c" in cli("optimize", "code/a.c", "code/b.c", "-j", 1, "--budget", 1, fails=True)
    assert [path.name for path in Path().glob("*.o")] == ["b.o"]


def test_a_damaged_index_says_what_to_delete(llvm, tmp_path):
    (tmp_path / "llvm" / "lua").mkdir(parents=True)
    (tmp_path / "llvm" / "lua" / "index.json").write_text(json.dumps({"name": "lua"})[:-3])
    with pytest.raises(InputError, match=f"delete {tmp_path}/llvm/lua"):
        select(llvm, "train", tmp_path)
