"""Brax's own PPO balances a Playground cart-pole whose physics, sensors and latency all vary.

The actor sees noisy, late sensors and its last action. The critic sees the truth and the draw.
The run ends with a GIF. With no screen, set MUJOCO_GL=egl.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
from brax.training.agents.ppo import networks
from brax.training.agents.ppo import train as ppo

import jaxwrap as jw

NUM_ENVS, UNROLL, EPISODE = 256, 32, 250


def physics(key, model):
    """Heavier or lighter bodies, a stronger or weaker motor, and friction along the rail."""
    cart, pole, motor, friction = shown = jax.random.uniform(key, (4,), minval=0.5, maxval=1.5)
    weight = jnp.array([1, cart, pole])
    changes = {
        "body_mass": model.body_mass * weight,
        "body_inertia": model.body_inertia * weight[:, None],
        "actuator_gear": model.actuator_gear * motor,
        "dof_damping": model.dof_damping.at[0].set(friction),
    }
    return model.tree_replace(changes), shown


def build() -> jw.Pipeline:
    return jw.pipe(
        jw.make("playground/CartpoleBalance", episode_length=2 * EPISODE, action_repeat=2),
        jw.terminate_when(lambda step: step.observation[1] < 0.5),  # the pole's cosine
        jw.randomize(physics, into="observation/physics"),
        jw.copy_field("observation", "sensors"),
        jw.add_noise(0.02, distribution="uniform", fields="sensors"),
        jw.delay_observation((0, 1), fields="sensors"),
        jw.delay_action((0, 2)),
        jw.last_action(),
        jw.flatten_observation(fields=["sensors", "last_action"], into="state"),
        jw.flatten_observation(fields=["observation", "physics"], into="privileged_state"),
    )


def device_put_replicated(tree, devices):
    """Brax 0.14 calls this, which JAX has removed."""
    sharding = jax.NamedSharding(jax.sharding.Mesh(devices, "i"), jax.P("i"))
    return jax.tree.map(lambda x: jax.device_put(jnp.stack([x] * len(devices)), sharding), tree)


def main(updates: int, seed: int, gif: str) -> None:
    jax.device_put_replicated = device_put_replicated
    env = build()

    def report(steps, metrics):
        print(f"step {steps:<10,}{metrics['eval/episode_reward']:8.1f}", flush=True)

    make_policy, weights, _ = ppo.train(
        jw.to_brax(env),
        wrap_env=False,
        episode_length=env.spec.max_steps,
        num_timesteps=updates * NUM_ENVS * UNROLL,
        num_envs=NUM_ENVS,
        unroll_length=UNROLL,
        batch_size=NUM_ENVS // 8,
        num_minibatches=8,
        num_updates_per_batch=4,
        learning_rate=1e-3,
        entropy_cost=1e-3,
        discounting=0.98,
        normalize_observations=True,
        network_factory=functools.partial(
            networks.make_ppo_networks,
            value_hidden_layer_sizes=(64, 64),
            policy_obs_key="state",
            value_obs_key="privileged_state",
        ),
        num_evals=min(updates, 5) + 1,
        num_eval_envs=64,
        progress_fn=report,
        seed=seed,
    )

    act = make_policy(weights, deterministic=True)
    policy = jw.policy(lambda key, observation: act(observation, key)[0])
    film = jax.jit(lambda key: jw.rollout(env, policy, key, *env.reset(key), EPISODE, keep="state"))
    states = jax.tree.map(lambda x: x[::4], film(jax.random.key(seed))[1].state)
    jw.gif(jw.render(env, states, camera="fixed"), fps=12.5).save(gif)
    print(f"saved {gif}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gif", default="cartpole.gif")
    main(**vars(parser.parse_args()))
