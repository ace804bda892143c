"""The robot's side of `cloning.py`. It runs the exported files, and needs only JAX."""

import pathlib
import sys

import jax
import numpy as np

NUM_EPISODES, NUM_STEPS, GOAL_RADIUS = 50, 100, 0.11


def main(folder: pathlib.Path) -> None:
    arm_reset, arm_step, start, observe, act = (
        jax.jit(jax.export.deserialize(bytearray((folder / name).read_bytes())).call)
        for name in ("arm_reset", "arm_step", "start", "observe", "act")
    )

    def last_distance(seed):
        state, reading = arm_reset(np.int32(seed))
        memory, seen = start(None, reading)
        waiting = []
        for _ in range(NUM_STEPS):
            if not waiting:
                memory, waiting = act(memory, seen)
            state, reading, distance = arm_step(state, waiting.pop(0))
            memory, seen = observe(memory, reading)
        return distance

    distances = np.array([last_distance(1000 + seed) for seed in range(NUM_EPISODES)])
    assert "jaxwrap" not in sys.modules
    print(f"distance  {distances.mean():8.3f}")
    print(f"reached   {np.mean(distances < GOAL_RADIUS):8.0%}")


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
