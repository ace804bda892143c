import jax.numpy as jnp
import pytest
from flax import nnx

from tests.run.support import actions, by_hand, run
from tests.support import assert_same


def test_a_module_acts_with_its_present_weights():
    class Constant(nnx.Module):
        def __init__(self):
            self.bias = nnx.Param(jnp.zeros(()))

        def __call__(self, carry, key, step):
            return carry, self.bias[...], None

    module = Constant()
    assert run(module)[1].action[0] == 0
    module.bias[...] += 1
    assert run(module)[1].action[0] == 1


class Noisy(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.norm, self.drop = nnx.BatchNorm(1, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.drop(self.norm(x + jnp.arange(8.0)[:, None])).mean()


def test_a_module_that_changes_itself_goes_in_carry():
    module = Noisy()
    with pytest.raises(ValueError, match="goes in carry"):
        actions(lambda key, x: module(x))
    (_, _, after), trajectory = run(lambda m, key, step: (m, m(step.observation), None), module)
    assert_same(trajectory.action, by_hand(lambda key, x: module(x)), 1e-5)
    assert_same(nnx.state(after), nnx.state(module), 1e-5)
