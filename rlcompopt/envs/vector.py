"""Many environments stepped at once. Each has a compiler process, so threads use every core."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array

from rlcompopt.envs.env import PassEnv, Step
from rlcompopt.errors import InputError, require_positive
from rlcompopt.parallel import core_count


class ThreadedVectorEnv(VectorEnv):
    """What `gymnasium.make_vec` gives by default. Arguments are those of the single environment."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int = 1, **arguments: Any) -> None:
        self.num_envs = require_positive("num_envs", num_envs)
        self.envs = [PassEnv(**arguments) for _ in range(num_envs)]
        self.single_action_space = self.envs[0].action_space
        self.single_observation_space = self.envs[0].observation_space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self._observations: list[Any] = [None] * num_envs
        self._ended = np.zeros(num_envs, bool)
        self._threads = ThreadPoolExecutor(2 * core_count())

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if isinstance(seed, Integral):
            # Not seed + index: runs with neighbouring seeds would share all but one of their streams.
            seed = np.random.SeedSequence(int(seed)).generate_state(self.num_envs).tolist()
        seeds = [None] * self.num_envs if seed is None else seed
        if len(seeds) != self.num_envs:
            raise InputError(f"{len(seeds)} seeds for {self.num_envs} environments")
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise InputError(f"reset_mask must hold a boolean for each of the {self.num_envs} environments")
        chosen = np.flatnonzero(mask).tolist()
        results = self._threads.map(lambda index: self.envs[index].reset(seed=seeds[index], options=options), chosen)
        infos: list[dict[str, Any]] = [{}] * self.num_envs
        for index, result in zip(chosen, results, strict=True):
            self._observations[index], infos[index] = result
        self._ended[mask] = False
        return self._batch(), self._merge(infos)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if len(actions) != self.num_envs:
            raise InputError(f"{len(actions)} actions for {self.num_envs} environments")
        results = self._threads.map(self._step_one, self.envs, actions, self._ended)
        self._observations[:], rewards, terminated, truncated, infos = zip(*results, strict=True)
        self._ended = np.logical_or(terminated, truncated)
        return self._batch(), *map(np.array, (rewards, terminated, truncated)), self._merge(infos)  # type: ignore[return-value]

    @staticmethod
    def _step_one(env: PassEnv, action: int, ended: bool) -> Step:
        if not ended:
            return env.step(action)
        observation, info = env.reset()
        return observation, 0.0, False, False, info

    def _batch(self) -> Any:
        space = self.single_observation_space
        room: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, self._observations, room)

    def _merge(self, infos: Sequence[dict[str, Any]]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for index, info in enumerate(infos):
            merged = self._add_info(merged, info, index)
        return merged

    def close_extras(self, **_: Any) -> None:
        self._threads.shutdown()
        for env in self.envs:
            env.close()
