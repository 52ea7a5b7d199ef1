"""What a model is told when its framework cannot run a call as it was decided."""

from ._program import encode
from ._types import Decision, Denied


def refusal(decision: Decision) -> str:
    """For a deny, or for an edit that the framework has no way to apply."""
    if not decision.allowed:
        return str(Denied(decision))
    wanted = f"{encode(decision.updated_input)} {decision.message or ''}".rstrip()
    return f"[askup] This call did not run. The approver wants this instead: {wanted}"
