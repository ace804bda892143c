"""What trainers of one agent need of a reward."""

from jaxwrap.core.spec import Spec
from jaxwrap.spaces import Leaf


def require_one_reward(spec: Spec, client: str) -> None:
    if not isinstance(spec.reward, Leaf) or spec.reward.shape:
        raise ValueError(
            f"{client} needs one number as the reward, not {spec.reward}; "
            "reduce it with jw.map_reward"
        )
