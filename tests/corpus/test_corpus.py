import json
import shutil

import pytest

from rlcompopt import InputError
from rlcompopt.corpus.build import Builder
from rlcompopt.corpus.generators import GENERATORS, generate
from rlcompopt.corpus.selection import sample, select
from rlcompopt.corpus.sources import folder_sources, manifest, user_sources
from rlcompopt.corpus.store import Corpus


def project(folder, *sources):
    folder.mkdir()
    for source in sources:
        shutil.copy(source, folder)
    return folder


def names(compiler, spec, corpus):
    return {item.name.removeprefix("corpus://") for item in select(compiler, spec, corpus)}


def test_a_project_of_the_manifest_is_fetched_and_built(cli, llvm, tmp_path):
    assert "cmark-gfm" in cli("corpus", "build", "--project", "cmark-gfm", "--corpus", tmp_path)
    assert len(select(llvm, "test", tmp_path)) == 35
    (item,) = select(llvm, "corpus://cmark-gfm/third_party/cmark/src/node.c", tmp_path)
    assert llvm.baseline(item.load(), "bytes") > 1000


def test_the_manifest_keeps_the_test_projects_apart():
    held_out = {name for name, each in manifest().projects.items() if each.split == "test"}
    assert held_out == {"box2d", "brotli", "cmark-gfm", "lua"}


def test_a_folder_is_added_with_extracts_and_counted_failures(cli, compiler, samples, tmp_path):
    folder = project(tmp_path / "my code", samples["compress"])
    (folder / "broken.c").write_text("int f( {")
    (folder / "data.c").write_text("int table[] = {1, 2};")
    options = ["--corpus", tmp_path / "corpus", "--compiler", compiler.name]
    assert "failed" in cli("corpus", "add", folder, *options, "--", "-include", "missing.h", fails=True)
    assert "1 files with code in the train split; 1 failed" in cli("corpus", "add", folder, *options)
    assert names(compiler, "train:files", options[1]) == {"my-code/compress.c"}
    assert len(names(compiler, "train:functions", options[1])) >= 3
    assert "is taken" in cli("corpus", "add", folder, *options, fails=True)


@pytest.mark.parametrize("order", [("train", "test"), ("test", "train")])
def test_duplicates_never_cross_splits(cli, llvm, samples, tmp_path, order):
    project(tmp_path / "test", samples["compress"])
    train = project(tmp_path / "train", samples["matrix"])
    (train / "renamed.c").write_text(samples["compress"].read_text().replace("pack", "squeeze"))
    for split in order:
        cli("corpus", "add", tmp_path / split, "--name", f"my-{split}", "--split", split, "--corpus", tmp_path / "c")
    assert names(llvm, "test", tmp_path / "c") == {"my-test/compress.c"}
    assert {name.partition("/")[2].partition("#")[0] for name in names(llvm, "train", tmp_path / "c")} == {"matrix.c"}


def test_a_stopped_build_is_refused_and_then_finished(llvm, samples, tmp_path, monkeypatch):
    sources = folder_sources(project(tmp_path / "code", samples["calculator"], samples["matrix"]))
    builder, read, reads = Builder(llvm, Corpus("llvm", tmp_path), jobs=1, extracts=0), llvm.read, []

    def read_but_stop_once(path, *rest):
        reads.append(path.name)
        if len(reads) == 2:
            raise KeyboardInterrupt
        return read(path, *rest)

    monkeypatch.setattr(llvm, "read", read_but_stop_once)
    with pytest.raises(KeyboardInterrupt):
        builder.add("mine", "train", sources)
    with pytest.raises(InputError, match="not finished"):
        select(llvm, "train", tmp_path)
    builder.add("mine", "train", sources)
    assert reads == ["calculator.c", "matrix.c"] * 2
    assert len(select(llvm, "train", tmp_path)) == 2


def test_damaged_bitcode_is_noticed(cli, llvm, samples, tmp_path):
    cli("corpus", "add", project(tmp_path / "code", samples["matrix"]), "--functions", 0, "--corpus", tmp_path)
    next(tmp_path.rglob("*.bc")).write_bytes(b"BC")
    with pytest.raises(InputError, match="damaged"):
        select(llvm, "code", tmp_path)[0].load()


def test_a_compilation_database_gives_each_file_its_flags(llvm, tmp_path):
    (tmp_path / "src dir").mkdir()
    (tmp_path / "src dir" / "a.h").write_text("#define NAME first")
    (tmp_path / "a.c").write_text('#include "a.h"\nint NAME(void) { return 1; }')
    (tmp_path / "b.c").write_text("int NAME(void) { return 2; }")
    entries = [
        {"directory": ".", "file": "a.c", "command": "ccache gcc -O2 '-Isrc dir' -MD -MF a.d -o a.o -c a.c"},
        {"directory": str(tmp_path), "file": str(tmp_path / "b.c"), "arguments": ["cc", "-DNAME=second", "-c", "b.c"]},
        {"directory": ".", "file": "start.S", "command": "cc -c start.S"},
    ]
    database = tmp_path / "compile_commands.json"
    database.write_text(json.dumps(entries, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert [llvm.functions(item.load())[0].name for item in select(llvm, database)] == ["first", "second"]
    assert not list(tmp_path.glob("*.[do]"))
    database.write_text('[{"file": "a.c"}]')
    with pytest.raises(InputError, match="missing required field `directory`"):
        user_sources(database)


@pytest.mark.parametrize("generator", GENERATORS)
def test_generators_follow_their_seed(compiler, generator):
    first, again, other = (generate(compiler, generator, seed).digest for seed in (1, 1, 2))
    assert first == again != other


def test_subfolders_are_suites_and_a_sample_takes_from_each(llvm):
    items = select(llvm, "samples")
    assert sorted(item.suite for item in items) == ["c", "c", "c", "cpp"]
    assert sorted(item.suite for item in sample(items, 2)) == ["c", "cpp"]
