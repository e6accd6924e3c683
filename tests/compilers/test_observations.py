import re
from collections import Counter

import numpy as np
import pytest
import service

from rlcompopt.compilers.graph import AUTOPHASE_INSTRUCTIONS, EDGE_KINDS, OPCODES, TOKENS

IR = """
define internal i32 @twice(i32 %x) {
  %y = shl i32 %x, 1
  ret i32 %y
}
define i32 @f(i1 %c) {
  %slot = alloca { i8, [2 x double] }
  br i1 %c, label %yes, label %no
yes:
  %r = call i32 @twice(i32 1000)
  ret i32 %r
no:
  ret i32 0
}
"""


def observe(compiler, path, observation, passes=()):
    with compiler.loaded(compiler.read(path)) as session:
        return session.step(passes, None, observation)[1]


def test_the_graph_of_a_small_program_edge_by_edge(llvm, tmp_path):
    (tmp_path / "a.ll").write_text(IR)
    nodes, edges, links = observe(llvm, tmp_path / "a.ll", "graph")
    found = Counter(
        f"{TOKENS[nodes[source, 0]]} {EDGE_KINDS[kind]}{position} {TOKENS[nodes[target, 0]]}"
        for (kind, position), (source, target) in zip(edges, links, strict=True)
    )
    expected = """
        shl control0 ret; alloca control0 br; br control0 call; br control1 ret; call control0 ret;
        argument data0 shl; constant.one data1 shl; shl data0 variable; variable data0 ret; variable data0 ret;
        constant.one data0 alloca; alloca data0 variable; argument data0 br; constant.large data0 call;
        call data0 variable; constant.zero data0 ret;
        call call0 function.local; function.local call1 shl; ret call2 function.local;
        function.exported call1 alloca; ret call2 function.exported; ret call2 function.exported;
        type.i32 type0 argument; type.i1 type0 argument; type.i32 type0 variable; type.i32 type0 variable;
        type.pointer type0 variable; type.i32 type0 constant.one; type.i32 type0 constant.large;
        type.i32 type0 constant.zero; type.struct type0 alloca;
        type.i8 type0 type.struct; type.array type1 type.struct; type.double type0 type.array
    """
    assert found == Counter(edge.strip() for edge in expected.split(";"))
    assert nodes[nodes[:, 0] < len(OPCODES), 1:].tolist() == [[1, 1], [1, 1], [2, 2], [2, 2], [2, 3], [2, 3], [2, 4]]


def test_llvm_10_pointers_have_an_edge_from_their_pointee(compilergym, tmp_path):
    (tmp_path / "a.ll").write_text(IR)
    nodes, _, links = observe(compilergym, tmp_path / "a.ll", "graph")
    assert [TOKENS.index("type.struct"), TOKENS.index("type.pointer")] in nodes[links, 0].tolist()


def test_all_observations_agree_with_the_text(compiler, samples):
    for source in samples.values():
        text, counts, autophase, graph = (
            observe(compiler, source, name) for name in ("ir", "instcount", "autophase", "graph")
        )
        for opcode in ("load", "store", "br", "icmp", "invoke"):
            assert counts[OPCODES.index(opcode)] == len(re.findall(rf"^  (%\S+ = )?{opcode} ", text, re.MULTILINE))
        assert np.bincount(graph.nodes[:, 0])[: len(OPCODES)].tolist() == counts.tolist()
        assert autophase[AUTOPHASE_INSTRUCTIONS] == counts.sum()


def test_a_graph_far_larger_than_its_instruction_count(llvm, tmp_path):
    arguments = ", ".join(f"i32 {number}" for number in range(3000))
    (tmp_path / "a.ll").write_text(
        f"declare void @g(...)\ndefine void @f() {{ call void (...) @g({arguments})\nret void }}"
    )
    nodes, edges, links = observe(llvm, tmp_path / "a.ll", "graph")
    assert edges[:, 1].max() == 2999
    assert 3000 < len(nodes) == links.max() + 1


@pytest.mark.parametrize("passes", [[], ["-sroa", "-simplifycfg", "-instcombine", "-loop-rotate"]])
def test_our_autophase_is_compilergyms(llvm, compilergym, samples, tmp_path, passes):
    for source in samples.values():
        with compilergym.loaded(compilergym.read(source, ["-O0"])) as session:
            theirs = session.step(passes, None, "autophase")[1]
            (tmp_path / "a.bc").write_bytes(session.observe("bitcode"))
        ours = observe(llvm, tmp_path / "a.bc", "autophase")
        assert ours.tolist() == theirs.tolist()


def test_autophase_of_constants_of_every_width_is_the_services(compiler, compilergym, tmp_path):
    lines = (
        f"store i{width} {number}, i{width}* undef"
        for width in (1, 8, 32, 64, 65, 128, 200)
        for number in (0, 1, -1, 2**64, 2**64 + 1, 2**130)
        if number < 2**width
    )
    (tmp_path / "a.ll").write_text("define void @f() {\n" + "\n".join(lines) + "\nret void }")
    program = compilergym.read(tmp_path / "a.ll")
    (tmp_path / "a.bc").write_bytes(program.bitcode)
    (theirs,) = service.their_episode(program, ())
    assert observe(compiler, tmp_path / "a.bc", "autophase").tolist() == theirs[2]


def test_autophase_of_rare_instructions_is_the_services(compilergym, tmp_path):
    (tmp_path / "a.ll").write_text("""
        define void @f(i32 %x, i8* %list, {i8} %pair) {
          %a = freeze i32 %x
          %b = fneg float 1.0
          %c = va_arg i8* %list, i32
          %d = extractvalue {i8} %pair, 0
          %e = addrspacecast i8* %list to i8 addrspace(1)*
          switch i32 %x, label %jump [i32 0, label %end  i32 1, label %end]
        jump:
          indirectbr i8* blockaddress(@f, %end), [label %end, label %jump]
        end:
          unreachable
        }""")
    program = compilergym.read(tmp_path / "a.ll")
    assert service.our_episode(compilergym, program, ()) == service.their_episode(program, ()) != [service.FAILED]
