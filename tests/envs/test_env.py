import shlex
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcompopt import InputError
from rlcompopt.compilers.llvm.definition import Pass

IDS = ["rlcompopt/Llvm-v0", "rlcompopt/CompilerGym-v0"]


@pytest.mark.parametrize("observation", ["graph", "autophase", "instcount", "ir", None])
@pytest.mark.parametrize("name", IDS)
def test_check_env(name, observation):
    with gymnasium.make(name, program="samples/c", observation=observation) as env:
        check_env(env.unwrapped)
        assert env.reset()[0] in env.observation_space
        assert observation is None or env.unwrapped.observe(observation) in env.observation_space


@pytest.mark.parametrize(("name", "objective"), [(IDS[0], "bytes"), (IDS[0], "instructions"), (IDS[1], "instructions")])
@settings(max_examples=12)
@given(seed=st.integers(0, 2**32))
def test_stepping_forking_and_replaying_agree(cli, tmp_path, name, objective, seed):
    rng = np.random.default_rng(seed)
    with gymnasium.make(name, observation="ir", objective=objective, flags=["-DNOTE=a b"]) as wrapped:
        env = wrapped.unwrapped
        env.reset(seed=seed)
        actions, cut = rng.integers(len(env.actions), size=30), rng.integers(30)
        for action in actions[:cut]:
            env.step(action)
        with env.fork() as first, first.fork() as second:
            first.multistep(rng.integers(len(env.actions), size=5))
            for action in actions[cut:]:
                text, *_, info = env.step(action)
            forked, *_, forked_info = second.multistep(actions[cut:])
            assert (forked, forked_info) == (text, info)
        _, replay, *words = shlex.split(env.command_line())
        assert cli(replay, "-o", tmp_path / "a.ll", *words) == f"{info['size']} {objective}\n"
        assert (tmp_path / "a.ll").read_text() == text


@settings(max_examples=8)
@given(st.randoms(use_true_random=True))
def test_a_fork_that_replays_in_a_spare_worker_equals_one_that_copies_the_process(samples, rng):
    with gymnasium.make(IDS[0], program=samples["matrix"], observation=None, objective="instructions") as wrapped:
        env = wrapped.unwrapped
        env.reset()
        before, after = rng.choices(env.actions, k=rng.randrange(20)), rng.choices(env.actions, k=20)
        env.multistep(before)
        results = []
        for _ in range(2):
            with env.fork() as twin:
                twin.multistep(after)
                results.append((twin._session.worker.pid, twin.observe("bitcode")))
        assert results[0] == results[1]
    assert not twin._session.is_alive and not env._session._spare


@pytest.mark.parametrize(("name", "sroa"), [(IDS[0], "sroa"), (IDS[1], "-sroa")])
def test_a_fork_outlives_its_parent(samples, name, sroa):
    with gymnasium.make(name, program=samples["matrix"], objective="instructions") as env:
        env.reset()
        used, unused = env.unwrapped.fork(), env.unwrapped.fork()
        size = used.multistep([sroa])[4]["size"]
    with used, unused:
        assert used.multistep([])[4]["size"] == unused.multistep([sroa])[4]["size"] == size < env.unwrapped.size


def test_an_edited_file_is_read_again_when_a_reset_names_it(tmp_path):
    with gymnasium.make(IDS[0], objective="instructions") as env:
        for count in (1, 2):
            (tmp_path / "a.ll").write_text("".join(f"define void @f{n}() {{ ret void }}\n" for n in range(count)))
            assert env.reset(options={"program": tmp_path / "a.ll"})[1]["size"] == env.unwrapped.baseline_size == count


@pytest.mark.parametrize("reward", ["relative", "baseline", "improvement", "absolute"])
def test_rewards_add_up_to_what_was_saved(samples, reward):
    with gymnasium.make(IDS[0], program=samples["matrix"], reward=reward, max_steps=3) as env:
        original = env.reset()[1]["size"]
        steps = [env.step(env.unwrapped.actions.index(name)) for name in ("sroa", "instcombine", "inline")]
        oz = env.unwrapped.baseline_size
        scale = {"relative": original, "baseline": oz, "improvement": original - oz, "absolute": 1}[reward]
    assert sum(step[1] for step in steps) * scale == pytest.approx(original - steps[-1][4]["size"])
    assert [step[3] for step in steps] == [False, False, True]


def test_a_crash_ends_the_episode_and_is_counted(samples):
    with gymnasium.make(IDS[0], program=samples["matrix"]) as env:
        first, info = env.reset()
        env.unwrapped.compiler.passes["adce"] = Pass("trigger-crash-module")
        last, reward, terminated, _, failed = env.step(env.unwrapped.actions.index("adce"))
        assert data_equivalence(first, last)
        assert (reward, terminated, failed["size"], env.unwrapped.failures) == (0, True, info["size"], 1)
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(1)
        assert env.reset()[1] == info


def test_the_seed_picks_the_program():
    with gymnasium.make(IDS[0], observation=None, objective="instructions") as env:
        draws = [[env.reset(seed=seed)[1]["program"] for seed in range(8)] for _ in range(2)]
    assert draws[0] == draws[1] and len(set(draws[0])) > 1


def test_the_printed_command_quotes_odd_names(cli, samples, tmp_path):
    source = shutil.copy(samples["matrix"], tmp_path / "it's $(odd), really.c")
    with gymnasium.make(IDS[0], program=str(source)) as env:
        size = env.reset()[1]["size"]
        assert cli(*shlex.split(env.unwrapped.command_line())[1:]) == f"{size} bytes\n"


@pytest.mark.parametrize("program", ["src", "compile_commands.json"])
def test_the_printed_command_keeps_paths_and_flags_and_runs_anywhere(cli, tmp_path, monkeypatch, program):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "a.c").write_text("#ifdef BIG\nchar big[999] = {1};\n#endif\nchar name[] = __FILE__;")
    (tmp_path / "compile_commands.json").write_text('[{"directory": "src", "file": "a.c", "command": "cc -DBIG a.c"}]')
    monkeypatch.chdir(tmp_path)
    with gymnasium.make(IDS[0], program=program, observation=None) as env:
        size = env.reset()[1]["size"]
        monkeypatch.chdir("/")
        assert cli(*shlex.split(env.unwrapped.command_line())[1:]) == f"{size} bytes\n"


def test_bad_arguments_are_named():
    for arguments, message in [
        ({"observation": "grahp"}, "unknown observation"),
        ({"objective": "speed"}, "unknown objective"),
        ({"time_limit": 0}, "time limit"),
        ({"program": "samples,"}, "empty name"),
        ({"program": "nowhere.c"}, "no such file"),
    ]:
        with pytest.raises(InputError, match=message), gymnasium.make(IDS[0], **arguments) as env:
            env.reset()
    with gymnasium.make(IDS[0]) as env, pytest.raises(InputError, match="outside"):
        env.reset()
        env.unwrapped.step(-1)


@pytest.mark.parametrize("observation", ["graph", "autophase", "ir"])
def test_vector_environments_agree(observation):
    histories = []
    for mode, options in [(None, None), ("sync", None), ("async", {"shared_memory": False})]:
        envs = gymnasium.make_vec(
            IDS[0],
            2,
            mode,
            options,
            program="samples/c",
            observation=observation,
            objective="instructions",
            max_steps=2,
        )
        histories.append([envs.reset(seed=[3, 4])[0], *(envs.step(np.array([step, 30]))[:4] for step in range(4))])
        histories[-1].append(envs.reset(seed=[5, 6], options={"reset_mask": np.array([False, True])}))
        histories[-1].append(envs.step(np.array([30, 30]))[:4])
        envs.close()
    assert data_equivalence(histories[0], histories[1]) and data_equivalence(histories[0], histories[2])
