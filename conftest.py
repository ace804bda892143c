import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def default_config():
    """For other libraries' code, much of which fails in 64 bits or without rank promotion."""
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture(autouse=True)
def docstring_examples(request, doctest_namespace, key):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(jax=jax, jnp=jnp, np=np, jw=jw, key=key)
        request.getfixturevalue("default_config")  # they print the default dtypes
