import json
import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcompopt import InputError
from rlcompopt.compilers.llvm.definition import definition
from rlcompopt.compilers.llvm.output import write
from rlcompopt.compilers.llvm.plan import Plan
from rlcompopt.compilers.llvm.stages import Staged, carry_out, function_passes, parse_pipeline
from rlcompopt.models.batching import batch_graphs
from rlcompopt.models.policy import load_policy, policy_path
from rlcompopt.models.trunk import node_vectors
from rlcompopt.paths import resource
from rlcompopt.search.inlining import Reach
from rlcompopt.search.stage_labels import prepared

STAGE = ("prepare", "inline-gentle", "globaldce")
names = st.text(st.characters(codec="utf-8"), min_size=1, max_size=5)
sequences = st.lists(st.sampled_from(["sroa", "gvn-no-pre"]), min_size=1, max_size=3).map(tuple)


@given(
    st.dictionaries(names, st.booleans()),
    st.dictionaries(names, sequences),
    st.just(()) | sequences,
    st.just(()) | sequences,
    st.frozensets(names),
)
def test_a_plan_survives_being_spelled(inlining, functions, last, generator, pinned):
    functions = {name: sequence for name, sequence in functions.items() if name not in pinned}
    plan = Plan(STAGE, inlining, functions, (), last, generator, pinned)
    assert Plan.parse(str(plan)) == plan


@pytest.mark.parametrize(
    ("text", "message"),
    [("sroa;f=ipsccp", "whole module"), ("sroa;f", "none of"), (";*=x", "'x'"), (";@y", "option 'y'")],
)
def test_a_bad_plan_is_refused(llvm, text, message):
    with pytest.raises(InputError, match=message):
        parse_pipeline(llvm, text)


@settings(max_examples=8)
@given(st.randoms(use_true_random=True), st.sampled_from(["calculator", "compress", "inventory"]))
def test_a_functions_size_does_not_depend_on_the_sequences_of_the_others(llvm, samples, rng, name):
    staged = Staged(llvm, llvm.read(samples[name]), Plan(STAGE))
    pair = [tuple(rng.choices(function_passes(llvm), k=8)) for _ in range(2)]
    uniform = [staged.measure({}, sequence).functions for sequence in pair]
    choice = {function: rng.randrange(2) for function in uniform[0]}
    mixed = staged.measure({function: pair[pick] for function, pick in choice.items()}, ())
    assert mixed.functions == {function: uniform[pick][function] for function, pick in choice.items()}


def test_a_functions_size_holds_its_tables_and_unwind_entry(llvm, tmp_path):
    cases = " ".join(f"case {number}: return g({number} * x + y);" for number in range(20))
    texts = [
        "int g(int); int h(int x) { return g(x) + 1; }",
        f"int f(int x, int y) {{ switch (x) {{ {cases} }} return 0; }}",
    ]
    sizes = []
    for count in (1, 2):
        (tmp_path / "a.c").write_text("".join(texts[:count]))
        sizes.append(Staged(llvm, llvm.read(tmp_path / "a.c"), Plan(STAGE)).measure({}, ()))
    assert sizes[1].functions["f"] == pytest.approx(sizes[1].total - sizes[0].total, abs=4)


def test_decisions_are_followed_and_told_apart_but_never_break_the_language(llvm, tmp_path):
    body = " ".join(f"out(x + {number});" for number in range(9))
    (tmp_path / "a.c").write_text(f"""
        void out(int);
        static void large(int x) {{ {body} }}      void f(int x) {{ large(x); large(x + 1); }}
        static int tiny(int x) {{ return x + 1; }} void g(int x) {{ out(tiny(x)); }}
        __attribute__((weak)) void replaceable(void) {{}} __attribute__((noinline)) void fixed(void) {{ out(0); }}
        void h(void) {{ replaceable(); fixed(); }}
    """)
    program, decisions = llvm.read(tmp_path / "a.c"), [("large", True), ("tiny", False)]
    own = Staged(llvm, program, Plan(STAGE))
    plan = Plan(STAGE, dict(decisions) | {"replaceable": True, "fixed": True})
    decided = Staged(llvm, program, plan)
    assert [own.view.callees[name] for name in "fgh"] == [{"large"}, set(), {"replaceable", "fixed"}]
    assert [decided.view.callees[name] for name in "fgh"] == [set(), {"tiny"}, {"replaceable", "fixed"}]
    reach, old, new = Reach(prepared(llvm, program).view, own.view), own.measure({}, ()), decided.measure({}, ())
    assert reach.apart(decisions) == decisions
    gains = [gain for _, gain in reach.gains(decisions, old, new)]
    assert len(gains) == 2 and max(gains) < 0
    # The unwind table's padding belongs to no function.
    assert sum(gains) == pytest.approx(old.total - new.total, abs=4)
    assert new.total == write(llvm, program, plan, None).size


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ([], {"plain": "non-leaf", "assembly": None}),
        (["-fomit-frame-pointer"], {"plain": None, "assembly": None}),
        (["@flags"], {"plain": None, "assembly": None}),
        (["-fno-omit-frame-pointer"], {"plain": "all", "assembly": "all"}),
    ],
)
def test_a_frame_pointer_is_added_only_where_the_user_left_it_open(llvm, tmp_path, flags, wanted):
    (tmp_path / "flags").write_text("-fomit-frame-pointer")
    (tmp_path / "a.c").write_text(
        'int g(void); int plain(void) { return g() + 1; } int assembly(void) { __asm__("" ::: "rbp"); return g() + 2; }'
    )
    with llvm.loaded(llvm.read(tmp_path / "a.c", flags, tmp_path)) as session:
        carry_out(session, Plan(STAGE, others=("frame-pointer",)))
        text = session.observe("ir")
    for name, kind in wanted.items():
        group = re.search(rf"define .*@{name}\(\).* (#\d+)", text)[1]
        found = re.search(rf'attributes {group} = .*"frame-pointer"="([a-z-]+)"', text)
        assert (found and found[1]) == kind


def test_the_code_generators_options_are_measured_as_clang_applies_them(llvm, samples):
    program, sizes = llvm.read(samples["calculator"]), set()
    for options in [(), tuple(definition().generator_options), ()]:
        plan = Plan(STAGE, others=("instcombine", "frame-pointer"), generator=options)
        measured = Staged(llvm, program, plan).measure({}, plan.others).total
        assert measured == pytest.approx(write(llvm, program, plan, None).size, abs=8)
        sizes.add(measured)
    assert len(sizes) == 2


def test_the_numpy_trunk_is_the_torch_encoder(llvm, samples):
    encoder, graph = load_policy(policy_path("llvm")).encoder, prepared(llvm, llvm.read(samples["matrix"])).view.graph
    seen = []
    encoder.layers[-1].register_forward_hook(lambda _, inputs, outputs: seen.append(outputs[0]))
    with torch.no_grad():
        encoder(batch_graphs([graph]))
    ours = node_vectors({name: tensor.numpy() for name, tensor in encoder.state_dict().items()}, graph)
    np.testing.assert_allclose(ours, seen[0], atol=0.02)


def test_function_sequences_are_mined_and_heads_trained_and_used(cli, samples, tmp_path):
    search = ["--programs", "samples/c", "--random", 6, "--generations", 1, "--children", 6, "--size", 8, "--no-prune"]
    search += ["--start", resource("data", "coresets", "llvm-functions.json")]
    cli("coreset", *search, "--module-stage", ",".join(STAGE), "-o", tmp_path / "coreset.json")
    data = ["--programs", "samples/c", "--validation", "samples/cpp", "--coreset", tmp_path / "coreset.json"]
    assert "0 programs failed" in cli("heads", *data, "--steps", 20, "-o", tmp_path / "run")
    result = json.loads(cli("optimize", samples["calculator"], "--policy", tmp_path / "run", "-o", tmp_path, "--json"))
    assert result["pipeline"].startswith(",".join(STAGE) + ";") and result["bytes"] < result["baseline_bytes"]
    assert "earlier run" in cli("heads", *data, "-o", tmp_path / "run", fails=True)
