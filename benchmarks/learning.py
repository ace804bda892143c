"""Does PPO learn on jaxwrap, and how long does it take beside gymnax's own step and wrappers?

Run `python -m benchmarks.learning`, or name some of the tasks after it.
"""

import argparse
import functools
import time
from collections.abc import Callable
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
from gymnax.wrappers.purerl import FlattenObservationWrapper, LogWrapper

import jaxwrap as jw
from benchmarks.plain import Running
from examples import ppo
from examples.networks import Agent

TASKS: dict[str, tuple[dict, ppo.Config]] = {
    "CartPole-v1": ({}, ppo.Config(num_updates=80, learning_rate=1e-3, gamma=0.98)),
    "Pendulum-v1": ({}, ppo.Config()),
    "PlanarArm": ({"camera": None}, ppo.Config()),
}


def train_on_gymnax(name: str, key: jax.Array, config: ppo.Config) -> ppo.Trained:
    """`ppo.train` with the same learner, but with no jaxwrap env, transform or rollout."""
    env, params = gymnax.make(name)
    env, space = LogWrapper(FlattenObservationWrapper(env)), env.action_space(params)
    is_category = hasattr(space, "n")

    def advance(policy: Callable, memory: None, loop: tuple, keys: jax.Array) -> tuple:
        (state, seen, spread, returns), before = loop
        _, action, extras = policy(memory, keys[0], before)
        raw = action if is_category else space.high * jnp.clip(action, -1, 1)
        observation, state, reward, terminated, truncated, info = jax.vmap(
            env.step, (0, 0, 0, None)
        )(jax.random.split(keys[1], config.num_envs), state, raw, params)
        done, returns = terminated | truncated, config.gamma * returns + reward
        seen, spread = seen.update(observation), spread.update(returns)
        totals = {
            "episode_return": info["returned_episode_returns"],
            "episode_length": info["returned_episode_lengths"],
        }
        final, reward = seen.standardize(info["final_observation"]), spread.scale(reward)
        record = jw.Trajectory(
            before.observation, action, reward, terminated, truncated, done, final, totals, extras
        )
        state = state, seen, spread, jnp.where(done, 0, returns)
        return (state, jw.TimeStep(seen.standardize(observation), terminated=done)), record

    def rollout(
        policy: Callable, key: jax.Array, state: Any, step: Any, num_steps: int, carry: Any
    ) -> tuple:
        keys = jax.random.split(key, (num_steps, 2))
        steps: jw.Trajectory
        loop, steps = jax.lax.scan(functools.partial(advance, policy, carry), (state, step), keys)
        return (*loop, carry), steps

    reset_key, key = jax.random.split(key)
    keys = jax.random.split(reset_key, config.num_envs)
    observation, state = jax.vmap(env.reset, (0, None))(keys, params)
    seen, returns = Running.empty(observation).update(observation), jnp.zeros(config.num_envs)
    start = (
        (state, seen, Running.empty(returns), returns),
        jw.TimeStep(seen.standardize(observation), terminated=jnp.zeros(config.num_envs, bool)),
    )
    agent = Agent(jw.Discrete(space.n) if is_category else jw.Box(-1, 1, space.shape))
    weights, _, curve, _ = ppo.learn(rollout, agent, key, start, config)
    return ppo.Trained(weights, None, curve)


def timed(label: str, train: Callable, keys: jax.Array) -> ppo.Trained:
    """Train on every key at once, and print the times and the last tenth of each curve."""
    began = time.perf_counter()
    compiled = jax.jit(jax.vmap(train)).lower(keys).compile()
    ready = time.perf_counter()
    result = jax.block_until_ready(compiled(keys))
    curves = result.curve
    times = f"compile {ready - began:.1f} s, run {time.perf_counter() - ready:.1f} s"
    show(f"training, {label}", jnp.nanmean(curves[:, -curves.shape[1] // 10 :], 1), times)
    return result


def show(label: str, returns: jax.Array, note: str = "") -> None:
    print(f"  {label:<18}{''.join(f'{x:8.1f}' for x in returns.tolist())}   {note}".rstrip())


def run(name: str, seeds: int, **changes: int) -> None:
    options, config = TASKS[name]
    config = config._replace(**{field: n for field, n in changes.items() if n})
    env = ppo.prepare(jw.make(name, **options), config)
    keys, test_keys = jax.random.split(jax.random.key(0), (2, seeds))
    steps = config.num_updates * config.num_steps * config.num_envs
    print(f"{name}: the return of each seed, after {steps:,} steps")
    trained = timed("jaxwrap", lambda key: ppo.train(env, key, config), keys)
    if name in gymnax.registered_envs:
        timed("gymnax", lambda key: train_on_gymnax(name, key, config), keys)

    def scores(key: jax.Array, trained: ppo.Trained) -> tuple[jax.Array, jax.Array]:
        random = jw.evaluate(env, None, key, statistics=trained.statistics)
        return ppo.evaluate(env, key, config, trained)["episode_return"], random["episode_return"]

    learnt, random = jax.jit(jax.vmap(scores))(test_keys, trained)
    show("frozen evaluation", learnt)
    show("random actions", random)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(TASKS)}; by default all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--envs", type=int, help="in place of the task's 32")
    parser.add_argument("--updates", type=int, help="in place of the task's own")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"unknown tasks {sorted(unknown)}; choose from {list(TASKS)}")
    for name in arguments.tasks or TASKS:
        run(name, arguments.seeds, num_envs=arguments.envs, num_updates=arguments.updates)


if __name__ == "__main__":
    main()
