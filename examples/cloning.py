"""Clone a scripted PlanarArm from an HDF5 file, then run the policy where there is no jaxwrap.

The policy finds the goal in the camera's image. It gives chunks of torques, as offsets from the
torque last played, in the data set's standard units.
"""

import argparse
import pathlib
import subprocess
import sys
import tempfile

import flax.linen as nn
import h5py
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxwrap as jw

ARM = jw.make("PlanarArm", camera=32)
NUM_EPISODES, NUM_UPDATES, BATCH, CHUNK, EXECUTE = 600, 6000, 128, 4, 2
SHIFT = jw.random_shift(2)


def tip(angles):
    headings = jnp.cumsum(angles)
    return 0.5 * jnp.array([jnp.cos(headings).sum(), jnp.sin(headings).sum()])


def expert(observation):
    """Damped least squares towards the goal, with the brake on once it is near."""
    angles, speeds = observation["joints"]["position"], observation["joints"]["velocity"]
    error, jacobian = observation["goal"] - tip(angles), jax.jacfwd(tip)(angles)
    wanted = 4 * jacobian.T @ jnp.linalg.solve(jacobian @ jacobian.T + 0.05 * jnp.eye(2), error)
    torque = jnp.tanh(0.4 * (wanted - speeds) + wanted / 6)
    return {"torque": torque, "brake": (jnp.linalg.norm(error) < 0.1).astype(int)}


def record(path, key):
    """A file as a lab writes one: float64, unequal lengths, and one more observation than steps."""
    env = jw.pipe(ARM, jw.vectorize(NUM_EPISODES))
    policy = jw.policy(lambda key, observation: jax.vmap(expert)(observation))
    run = jax.device_get(jw.rollout(env, policy, key, *env.reset(key), 50)[1])
    with h5py.File(path, "w") as file:
        for index in range(NUM_EPISODES):
            length = min(np.sum(run.reward[:, index] < -0.03) + 8, 49)
            episode = file.create_group(f"demo_{index}")
            for name, x in jw.tree.flatten_keys(run.observation).items():
                seen = x[: length + 1, index]
                episode[f"observation/{name}"] = seen if name == "camera" else seen.astype(float)
            for name, x in run.action.items():
                episode[f"action/{name}"] = x[:length, index]
            episode["done"] = np.arange(length)[:, None] == length - 1


def prepare(file):
    """The stages, with the data set's statistics in them, and every step as the agent sees it."""
    episodes = [jw.Trajectory(**group) for group in file.values()]
    joints = jw.summarize((x.observation for x in episodes), quantiles=())
    stages = [
        jw.select(["camera", "joints"]),
        jw.standardize_observation(joints.mean, joints.std, fields="joints/velocity"),
        jw.last_action(),
        jw.chunk_action(CHUNK, EXECUTE),
        jw.relative_action("last_action/torque"),
    ]
    offsets = jw.summarize(x.action for x in jw.apply(stages, ARM.spec, episodes, actions="env"))
    stages.append(jw.standardize_action(offsets.mean, offsets.std))
    episodes = jw.apply(stages, ARM.spec, episodes, actions="env")
    steps = [(x.observation, x.action, x.info["action_valid"]) for x in episodes]
    return stages, jax.tree.map(lambda *xs: np.concatenate(xs), *steps)


class Policy(nn.Module):
    @nn.compact
    def __call__(self, observation):
        # Where each of a few colours is, from their common centre, which no shift changes.
        image, joints = observation["camera"] / 255, observation["joints"]
        places = np.stack(np.meshgrid(*[np.linspace(-2, 2, len(image))] * 2)).reshape(2, -1)
        colours = self.param("colours", lambda key: 3 * (jnp.eye(3) - 1 / 3))
        points = nn.softmax(10 * colours @ image.reshape(-1, 3).T) @ places.T
        angles = jnp.cumsum(joints["position"])
        x = points - points.mean(0), jnp.sin(angles), jnp.cos(angles), joints["velocity"]
        x = jw.tree.ravel((x, observation["last_action"]["torque"]))
        for _ in range(3):
            x = nn.silu(nn.Dense(128)(x))
        torque, brake = nn.Dense(4 * CHUNK)(x).reshape(2, CHUNK, 2)
        return torque, brake


def train(key, spec, steps, updates):
    optimizer = optax.adam(optax.cosine_decay_schedule(4e-3, updates))

    def loss(weights, observation, action, valid):
        torque, brake = jax.vmap(Policy().apply, (None, 0))(weights, observation)
        errors = optax.huber_loss(torque, action["torque"], delta=0.2).sum(-1)
        errors += 0.05 * optax.softmax_cross_entropy_with_integer_labels(brake, action["brake"])
        return errors.mean(where=valid)

    @jax.jit
    def fit(key, steps):
        def update(state, key):
            (weights, moments), (pick_key, shift_key) = state, jax.random.split(key)
            picked = jax.random.randint(pick_key, BATCH, 0, len(steps[-1]))
            observation, *targets = jax.tree.map(lambda x: x[picked], steps)
            observation = jw.apply(SHIFT, spec, observation, key=shift_key)
            change, moments = optimizer.update(
                jax.grad(loss)(weights, observation, *targets), moments
            )
            return (optax.apply_updates(weights, change), moments), None

        weights = Policy().init(key, jw.spaces.placeholder(spec.observation))
        return jax.lax.scan(
            update, (weights, optimizer.init(weights)), jax.random.split(key, updates)
        )[0][0]

    return fit(key, steps)


def export(folder, robot, weights):
    """The policy between its transforms, and the bare arm to stand in for a real one."""
    key = jax.random.key(0)  # a deployed transform draws nothing
    containers = jax.tree.structure(jax.eval_shape(ARM.reset, key)[0])

    def observe(memory, reading):
        memory, step = robot.obs_fn(ARM.spec, key, memory, jw.TimeStep(reading))
        return memory, step.observation

    def act(memory, seen):
        torque, brake = Policy().apply(weights, seen)
        memory, chunk = robot.act_fn(
            ARM.spec, key, memory, {"torque": torque, "brake": brake.argmax(-1)}
        )
        return memory, [jax.tree.map(lambda x, i=i: x[i], chunk) for i in range(EXECUTE)]

    def reset(seed):
        state, step = ARM.reset(jax.random.key(seed))
        return jax.tree.leaves(state), step.observation

    def step(state, action):
        state, step = ARM.step(key, jax.tree.unflatten(containers, state), action)
        return jax.tree.leaves(state), step.observation, -step.reward

    def save(name, fn, *arguments):
        (folder / name).write_bytes(jax.export.export(jax.jit(fn))(*arguments).serialize())
        return jax.eval_shape(fn, *arguments)

    state, reading = save("arm_reset", reset, np.int32(0))
    memory, seen = save("start", observe, None, reading)
    save("observe", observe, memory, reading)
    save("arm_step", step, state, save("act", act, memory, seen)[1][0])


def main(updates: int, seed: int) -> None:
    record_key, train_key = jax.random.split(jax.random.key(seed))
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        record(folder / "demos.hdf5", record_key)
        with h5py.File(folder / "demos.hdf5") as file:
            stages, steps = prepare(file)
        env = jw.pipe(ARM, *stages, SHIFT)
        export(folder, jw.deployed(env), train(train_key, env.spec, steps, updates))
        print(f"steps     {len(steps[-1]):8}", flush=True)
        subprocess.run(
            [sys.executable, pathlib.Path(__file__).with_name("deploy.py"), folder], check=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=NUM_UPDATES)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
