import jax
import numpy as np
import pytest

from jaxwrap.spaces.affine import Affine

BOUNDS = np.float32([-3, 0.1]), np.float32([7, 1000])


@pytest.mark.parametrize("gain", [0.3, -7, 4])
def test_the_inverse_and_both_bounds_agree_with_the_map(gain):
    affine = Affine.of("float32", origin=0.7, gain=gain, offset=-5)
    ends = np.stack(BOUNDS)

    def forward(x):
        return np.asarray(jax.jit(affine.forward)(x))

    np.testing.assert_allclose(forward(ends), (ends - 0.7) * gain - 5, rtol=1e-5)
    np.testing.assert_allclose(affine.inverse(forward(ends)), ends, rtol=1e-4)

    low, high = affine.output_bounds(BOUNDS, "float32")
    assert np.all((low <= forward(ends)) & (forward(ends) <= high))
    np.testing.assert_allclose([low, high], np.sort(forward(ends), axis=0), rtol=1e-5)

    results = np.sort(forward(np.stack(affine.input_bounds(BOUNDS, "float32"))), axis=0)
    assert np.all((BOUNDS[0] <= results) & (results <= BOUNDS[1]))
    np.testing.assert_allclose(results, ends, rtol=1e-3)
