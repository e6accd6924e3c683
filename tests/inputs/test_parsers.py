"""Each parser of ours gives a result or an error of ours, whatever it is fed, and agrees with the tool it follows."""

import gzip
import io
import json
import os
import shutil
import subprocess
import tarfile
from contextlib import closing, nullcontext, suppress
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rlcompopt import InputError, ToolchainError
from rlcompopt.archives import unpack
from rlcompopt.cli.config import compose
from rlcompopt.cli.launch import path_override
from rlcompopt.compilers import objects
from rlcompopt.compilers.clang import expanded
from rlcompopt.compilers.llvm.jobs import jobs_in
from rlcompopt.compilers.llvm.stages import parse_pipeline
from rlcompopt.corpus.sources import database_sources
from rlcompopt.driver.tuning import read_tuning
from rlcompopt.models.heads import Heads
from rlcompopt.search.coreset import load_coreset, read_coreset
from rlcompopt.search.labels import LabelHeader, read_labels
from rlcompopt.search.records import Label
from rlcompopt.storage import Journal
from rlcompopt.streaming.keys import make_keys, read_key
from rlcompopt.training.config import TrainConfig

FORMATS = Path(__file__).parents[1] / "formats" / "samples"
# RLCOMPOPT_FUZZ=50 runs fifty times as many.
SCALE = int(os.environ.get("RLCOMPOPT_FUZZ", 1))
MANY, FEW = settings(max_examples=100 * SCALE), settings(max_examples=15 * SCALE)

_PIECES = st.binary(max_size=3) | st.sampled_from([b"\xff" * 4, b"\0" * 4, b"\n", b"-1", b"[", b'"', b"\\u0000"])
EDITS = st.lists(st.tuples(st.floats(0, 1), st.sampled_from([None, None, 0, 1, 10**9]), _PIECES), max_size=4)
AWKWARD = st.text("ab \t\r\n\\'\"$@{}#,=é", max_size=12)


def edited(data, edits):
    """Each piece overwrites as many bytes as it has, or takes the place of a given number."""
    for place, length, piece in edits:
        at = int(place * len(data))
        data = data[:at] + piece + data[at + (len(piece) if length is None else length) :]
    return data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.fixture(scope="module", params=["x86_64-linux-gnu", "mips-linux-gnu", "wasm32"])
def an_object(request, llvm):
    code = "extern int e; int g(int), t[2] = {1}; __attribute__((weak)) int w() { return e; } int f() { return g(*t); }"
    words = [llvm.tool("clang"), f"--target={request.param}", "-Oz", "-x", "c", "-c", "-", "-o", "-"]
    return subprocess.run(words, input=code.encode(), capture_output=True, check=True).stdout


@MANY
@given(EDITS)
def test_objects(an_object, edits):
    assert objects.symbols(an_object).strong == {"f", "t"}
    for read in (objects.object_size, objects.symbols, lambda data: objects.function_sizes(data, 2)):
        with suppress(InputError):
            read(edited(an_object, edits))


@MANY
@given(st.lists(st.sampled_from([*";,=+-*>@!% \n", "%ff", "f", "sroa", "oz", "prepare", "frame-pointer"])).map("".join))
def test_plans(llvm, text):
    try:
        plan = parse_pipeline(llvm, text)
    except InputError:
        return
    assert isinstance(plan, tuple) or str(parse_pipeline(llvm, str(plan))) == str(plan)


def listed(llvm, *flags):
    done = subprocess.run([llvm.tool("clang"), "-###", *flags, "-c", "-x", "c", "-"], capture_output=True)
    return jobs_in(os.fsdecode(done.stderr))


@FEW
@given(st.lists(AWKWARD, max_size=4))
def test_the_listing_gives_back_every_word(llvm, values):
    (job,) = listed(llvm, *(f"-DX={value}" for value in values))
    assert [value for value in job.values("-D") if value.startswith("X=")] == [f"X={value}" for value in values]


@MANY
@given(st.text(" \\\n-cO", max_size=30))
def test_text_between_the_jobs_of_a_listing_does_not_hide_them(text):
    assert [job.words for job in jobs_in(f' "clang" "-a"\n{text}\n "clang" "-b"\n')] == [("-a",), ("-b",)]


@FEW
@given(st.lists(st.sampled_from(["-Oz", "-Os", "-O2", "-O0"]), min_size=1, max_size=3), st.booleans())
def test_a_job_is_optimized_only_at_a_size_level_without_sanitizers(llvm, levels, is_sanitized):
    (job,) = listed(llvm, *levels, *(["-fsanitize=undefined"] if is_sanitized else []))
    assert (job.find_skip_reason() is None) == (levels[-1] in ("-Oz", "-Os") and not is_sanitized)


@FEW
@given(st.lists(st.text("ab\\'\"$#é\t\r\n ", max_size=6), max_size=4))
def test_a_response_file_is_split_as_clang_does(llvm, folder, values):
    # Each -D takes the next word, whatever it is. Other words are inputs that do not exist, and so make no job.
    (folder / "a.rsp").write_bytes(" ".join(f"-DX{value}" for value in values).encode())
    ours = expanded([f"@{folder / 'a.rsp'}"])
    assume(all(word.startswith("-DX") for word in ours))
    assert listed(llvm, f"@{folder / 'a.rsp'}") == listed(llvm, *ours) != []


@pytest.fixture(scope="module")
def readers(llvm, folder):
    make_keys(folder / "keys")
    sample = {"benchmark": "benchmark://a/1", "ir_original": 9, "ir_compiler": 5, "all_ir_searches": [4]}
    paper = {"action_sequences": {"actionseqs": [{"actions": [1, 2]}]}, "samples": [sample]}
    entry = {"directory": "/", "file": "a.c", "command": "ccache arm-none-eabi-gcc -DA='b c' -o a.o -c a.c"}
    return {
        "coreset.json": ((FORMATS / "coreset.json").read_bytes(), lambda path: load_coreset(path, llvm)),
        "labels.jsonl": ((FORMATS / "labels.jsonl").read_bytes(), read_labels),
        "tuning.json": ((FORMATS / "rlcompopt-tuning.json").read_bytes(), lambda path: read_tuning(path, llvm)),
        "heads.safetensors": ((FORMATS / "heads" / "heads.safetensors").read_bytes(), Heads.load),
        "paper.txt": (b"(48, 112, 46)\n(10,)\n", read_coreset),
        "paper.json": (json.dumps(paper).encode(), read_labels),
        "commands.json": (json.dumps([entry]).encode(), database_sources),
        "learner.key": ((folder / "keys" / "learner.key").read_bytes()[-60:], read_key),
    }


@settings(max_examples=400 * SCALE)
@given(st.data(), EDITS)
def test_files(readers, folder, data, edits):
    name = data.draw(st.sampled_from(sorted(readers)))
    contents, read = readers[name]
    (folder / name).write_bytes(edited(contents, edits))
    with suppress(InputError) if edits else nullcontext():
        assert read(folder / name)


@MANY
@given(st.floats(0, 1))
def test_a_journal_cut_anywhere_keeps_its_whole_records_and_goes_on(folder, place):
    header, *lines = (FORMATS / "labels.jsonl").read_bytes().splitlines(keepends=True)
    coreset, labels = read_labels(FORMATS / "labels.jsonl")
    kept = b"".join(lines)[: round(place * len(b"".join(lines)))]
    (folder / "cut.jsonl").write_bytes(header + kept)
    with closing(Journal(folder / "cut.jsonl", LabelHeader(coreset=coreset), Label)) as journal:
        journal.append(Label("new", "suite"))
        assert list(journal.records) == [*list(labels.values())[: kept.count(b"}")], Label("new", "suite")]


@MANY
@given(st.text("a./", min_size=1, max_size=8), EDITS, st.booleans())
def test_archives(folder, name, edits, edit_the_compressed):
    packed, member = io.BytesIO(), tarfile.TarInfo(name)
    with tarfile.open(fileobj=packed, mode="w") as archive:
        member.size, member.pax_headers = 5, {"size": "5", "comment": "é"}
        archive.addfile(member, io.BytesIO(b"hello"))
    plain, home = packed.getvalue()[:2048], folder / "archives"
    shutil.rmtree(home, ignore_errors=True)
    (home / "inside").mkdir(parents=True)
    compressed = edited(gzip.compress(plain, mtime=0), edits) if edit_the_compressed else edited(plain, edits)
    (home / "a.tar.gz").write_bytes(compressed)
    # `install_once` names the folder in an OSError.
    with suppress(ToolchainError, OSError):
        unpack(home / "a.tar.gz", home / "inside")
    assert sorted(path.name for path in home.iterdir()) == ["a.tar.gz", "inside"]


@pytest.mark.parametrize("name", ["../a", "../../a", "b/../../a", "b/../../../a", "{directory}/a"])
def test_an_archive_member_outside_the_output_directory_is_rejected(tmp_path, name):
    with tarfile.open(archive_path := tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo(name.format(directory=tmp_path)), io.BytesIO())
    with pytest.raises(ToolchainError, match="cannot be unpacked safely"):
        unpack(archive_path, tmp_path / "first" / "second")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [archive_path]


@FEW
@given(st.lists(st.sampled_from([*"a '\"\\,=:é", "${", "${seed}", "}"]), min_size=1, max_size=5).map("".join))
def test_a_folder_survives_being_a_hydra_override(name):
    assert compose("train", TrainConfig, [path_override("output", Path("runs", name))]).output == f"runs/{name}"
