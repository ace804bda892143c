import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxwrap as jw


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture(autouse=True)
def names_for_docstring_examples(doctest_namespace, key):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jw=jw, key=key)
