"""MAPPO: one actor for all agents, and a critic that sees the whole world.

`jw.stack_agents` gives every task the same form. It pads the speaker's and the listener's unlike
spaces, stacks SMAX's masks and marks its dead, so the learner is that of `ppo.py`.
"""

import argparse

import jax

import jaxwrap as jw
from examples import ppo

CONFIG = ppo.Config(
    num_envs=64,
    num_steps=32,
    num_epochs=2,
    num_minibatches=4,
    learning_rate=2e-3,
    entropy_bonus=0.01,
)
TEST_ENVS = 512


def particles(name: str) -> jw.Pipeline:
    """MPE has no world state, so the critic gets all that the agents see."""
    return jw.pipe(
        jw.make(f"jaxmarl/{name}"),
        jw.stack_agents(),
        jw.copy_field("agents", "world_state"),
        jw.flatten_observation(fields="world_state", into="world_state"),
    )


def battle(name: str) -> jw.Pipeline:
    """A return is the share of the enemy's health that was taken, plus 1 for a win."""
    from jaxmarl.environments.smax import map_name_to_scenario

    env = jw.make("jaxmarl/HeuristicEnemySMAX", scenario=map_name_to_scenario(name))
    return jw.pipe(env, jw.stack_agents())


TASKS = {
    "spread": (particles, "MPE_simple_spread_v3", CONFIG._replace(num_updates=1500)),
    "speaker": (particles, "MPE_simple_speaker_listener_v4", CONFIG._replace(num_updates=600)),
    "smax": (battle, "3m", CONFIG._replace(num_updates=400, gamma=0.99)),
}


def main(task: str, updates: int | None, seed: int) -> None:
    build, name, config = TASKS[task]
    config, team = config._replace(num_updates=updates or config.num_updates), build(name)

    def batch(num_envs: int) -> jw.Pipeline:
        return jw.pipe(
            team,
            jw.record_episodes(),
            jw.vectorize(num_envs),
            jw.normalize_observation(),
            jw.normalize_reward(config.gamma),
        )

    key, test_key = jax.random.split(jax.random.key(seed))
    trained, test_env = ppo.train(batch(config.num_envs), key, config), batch(TEST_ENVS)
    random = jw.evaluate(test_env, None, test_key, statistics=trained.statistics)
    learnt = ppo.evaluate(test_env, test_key, config, trained)
    print(f"random   {random['episode_return'].mean():8.2f}")
    print(f"trained  {learnt['episode_return'].mean():8.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", choices=TASKS, default="spread")
    parser.add_argument("--updates", type=int, help="by default, the task's own")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
