"""Anyone's env as a pipeline holds it."""

from collections.abc import Callable, Hashable
from typing import Any

import chex
import jax

from jaxwrap._compiler import dataflow
from jaxwrap._compiler.pinned import Pinned
from jaxwrap._compiler.tracing import abstract, abstract_key
from jaxwrap.core.env import Action, Env, Params, State, TimeStep
from jaxwrap.core.errors import NeedsSingleEnv
from jaxwrap.core.per_env import is_per_env
from jaxwrap.core.recipe import Immutable
from jaxwrap.core.settled import SettledTypes, difference
from jaxwrap.core.spec import Spec, StepLimit
from jaxwrap.core.wrapper import INHERITED, Wrapper


class TypedEnv(Immutable, Wrapper):
    """An env with settled types and its default params filled in, pinned to what it computes now.

    `below` is the pipeline that it wraps, if it is a stage, and `restart` replaces its own.
    `source` is the user's object, if `env` is a copy of that.
    """

    def __init__(
        self,
        env: Env,
        below: Env | None = None,
        restart: Callable | None = None,
        source: Env | None = None,
    ):
        _require_usable(env)
        super().__init__(env)
        self.source = env if source is None else source
        if below is None:
            self.spec = self.spec.replace(step_limit=self.spec.step_limit or StepLimit())
        else:
            self.spec = self.spec.inheriting(below.spec)
            for name in INHERITED:
                if getattr(self, name) is getattr(Env, name, None):  # not passed on
                    setattr(self, name, getattr(below, name))
        self.default_params = defaults = _copied(self.default_params)
        if any(map(is_per_env, jax.tree.leaves(defaults, is_leaf=is_per_env))):
            raise ValueError("default params are one env's; give per_env ones to reset and step")

        def pinned(method: Callable) -> Pinned:
            def with_defaults(params: Params, *args: object) -> tuple[State, TimeStep]:
                return method(*args, _copied(defaults) if params is None else params)

            return Pinned(with_defaults, type(env).__name__)

        self._reset, self._step = pinned(env.reset), pinned(env.step)
        self.types = SettledTypes(
            self.spec,
            lambda key: self._reset(None, key),
            lambda *args: self._step(None, *args),
            "state",
            self.batch_shape,
        )
        self.spec, self._pins = self.types.spec, [self._reset, self._step]
        self._restart = pinned(restart or env.restart) if restart or env.overrides_restart else None
        if self._restart:
            self._pins.append(self._restart)
            self._check_restart(self._restart)
        for each in self._pins:
            each.seal()
        if self.autoresets and self._ends_episodes_without_a_reset():
            raise NeedsSingleEnv(
                "it changes when episodes end, which the auto-reset inside it cannot see, "
                "so it goes before vectorize and autoreset"
            )

    def reset(self, key: chex.PRNGKey, params: Params = None) -> tuple[State, TimeStep]:
        return self.types.start(*self._reset(params, key))

    def step(
        self, key: chex.PRNGKey, state: State, action: Action, params: Params = None
    ) -> tuple[State, TimeStep]:
        return self.types.fit(*self._step(params, key, state, action))

    def restart(
        self, key: chex.PRNGKey, ended: State, params: Params = None
    ) -> tuple[State, TimeStep]:
        if self._restart is None:
            return self.reset(key, params)
        return self.types.start(*self._restart(params, key, ended))

    def reset_masked(
        self, key: chex.PRNGKey, state: State, mask: jax.Array, params: Params = None
    ) -> tuple[State, TimeStep]:
        if self.num_envs is None or not (isinstance(self.env, Wrapper) or self.host_simulator):
            return Env.reset_masked(self, key, state, mask, params)
        self._reset.require_unchanged()
        params = _copied(self.default_params) if params is None else params
        return self.types.start(*self.env.reset_masked(key, state, mask, params))

    @property
    def overrides_restart(self) -> bool:
        return self._restart is not None

    def structure(self) -> Hashable:
        """What the env computed when it was built."""
        return tuple(pinned.structure() for pinned in self._pins)

    def _ends_episodes_without_a_reset(self) -> bool:
        def flags(*args: Any) -> tuple[jax.Array, jax.Array]:
            _, step = self.step(*args)
            return step.terminated, step.truncated

        action = abstract(self.spec.action, self.batch_shape)
        traced = jax.make_jaxpr(flags)(abstract_key(), self.types.state, action)
        if not dataflow.has_mark(traced, "terminated") or dataflow.has_mark(traced, "reset"):
            return False  # it does its own resets
        names = enumerate(("terminated", "truncated"))
        return not all(dataflow.hands_on(traced, output, name) for output, name in names)

    def _check_restart(self, restart: Pinned) -> None:
        result = jax.eval_shape(restart, None, abstract_key(), self.types.state)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], TimeStep)):
            raise ValueError(
                "restart must return the pair (state, jw.TimeStep(...)), as reset does"
            )
        if problem := difference(self.types.state, result[0]):
            raise ValueError(f"restart must return a state like that of reset, but {problem}")
        jax.eval_shape(self.types.start, *result)


def _copied(params: Params) -> Params:
    return jax.tree.map(lambda x: x, params)


def _require_usable(env: Env) -> None:
    if not isinstance(getattr(env, "spec", None), Spec):
        if isinstance(env, Wrapper):
            raise ValueError("a wrapper takes its spec from the env; call super().__init__(env)")
        raise ValueError("an env needs the attribute spec = jw.Spec(observation, action)")
    if hasattr(type(env), "carry_over"):
        raise TypeError(
            f"{type(env).__name__}.carry_over is replaced by restart(self, key, ended, "
            "params=None), which returns (state, step) as reset does. Call "
            "super().restart(key, ended, params) in it, and copy what should last from `ended`"
        )
    if isinstance(env, Wrapper):
        _require_usable(env.env)
