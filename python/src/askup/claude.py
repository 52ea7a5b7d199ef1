"""The Claude Agent SDK's permission callback, answered by askup."""

import asyncio
import dataclasses
import json
from pathlib import Path
from typing import Any

from claude_agent_sdk import (
    ClaudeAgentOptions,
    HookMatcher,
    PermissionResultAllow,
    PermissionResultDeny,
    ToolPermissionContext,
)

from ._types import AskupError, Decision, Denied
from ._worker import BaseWorker, or_shared

__all__ = ["gate"]

_NEEDED_SETTINGS = {"disableAllHooks": True, "disableSkillShellExecution": True}


def gate(options: ClaudeAgentOptions | None = None, *, worker: BaseWorker | None = None) -> ClaudeAgentOptions:
    """A copy of the options with which askup decides every tool call.

    The SDK's callback by itself hears only of calls that Claude Code would prompt for, and not where they are made.
    So a hook turns each call into a prompt, and notes its directory. Hooks in settings files, shell commands in skills
    and `@path` in a prompt are switched off, since each gets around the callback.
    """
    options = options or ClaudeAgentOptions()
    hooks = dict(options.hooks or {})
    if options.can_use_tool or options.permission_prompt_tool_name or hooks.get("PermissionRequest"):
        raise ValueError("these options already say who answers permission requests")
    if options.permission_mode not in (None, "default"):
        raise ValueError(f"{options.permission_mode} would decide calls without askup; set the mode in askup instead")
    directories: dict[str | None, str] = {}
    # The decisions that hold a `[concurrency]` slot, by tool use.
    lease_holders: dict[str | None, Decision] = {}

    async def after_tool(event: Any, _use_id: str | None, _context: Any) -> Any:
        if (decision := lease_holders.pop(event["tool_use_id"], None)) is not None:
            decision.release()
        return {}

    async def before_tool(event: Any, _use_id: str | None, _context: Any) -> Any:
        directories[event["tool_use_id"]] = event["cwd"]
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "ask"}}

    async def can_use_tool(
        tool: str, input: dict[str, Any], context: ToolPermissionContext
    ) -> PermissionResultAllow | PermissionResultDeny:
        cwd = directories.pop(context.tool_use_id, None)
        doubt = None if cwd else "Claude Code did not say which directory this call is made in"
        if tool == "Agent" and input.get("isolation") == "remote":
            doubt = "askup would not see the calls of a remote agent"
        # A skill's text, which is not checked here, can read a file with `@path`.
        judged_input = {**input, "has_effects": True} if tool == "Skill" else input
        try:
            request = or_shared(worker).post(
                tool, judged_input, cwd=cwd or options.cwd, subagent=context.agent_id, needs_person=doubt
            )
            decision = await asyncio.wrap_future(request)
            if decision.lease:
                lease_holders[context.tool_use_id] = decision
            return PermissionResultAllow(updated_input=decision.input_to_run(input))
        except Denied as denied:
            return PermissionResultDeny(message=str(denied), interrupt=denied.decision.stop)
        except AskupError as error:
            return PermissionResultDeny(message=f"[askup] This call did not run, since it could not be judged: {error}")

    hooks["PreToolUse"] = [*hooks.get("PreToolUse", []), HookMatcher(hooks=[before_tool], on_failure="block")]
    for name in ("PostToolUse", "PostToolUseFailure"):
        hooks[name] = [*hooks.get(name, []), HookMatcher(hooks=[after_tool])]
    return dataclasses.replace(
        options,
        can_use_tool=can_use_tool,
        hooks=hooks,
        permission_mode="default",
        settings=_settings(options),
        verbatim_prompts=True,
    )


def _settings(options: ClaudeAgentOptions) -> str:
    """The caller's own `settings`, with those that askup needs."""
    if any(flag.partition("=")[0] == "settings" for flag in options.extra_args):
        raise ValueError("settings in extra_args would replace askup's; give them as `settings`")
    own = str(options.settings or "{}").strip()
    if own.startswith("{"):
        return json.dumps(json.loads(own) | _NEEDED_SETTINGS)
    # Paths in a file's rules start at its directory, so it cannot be passed as text instead.
    in_file = json.loads(Path(options.cwd or "", own).read_text(encoding="utf-8-sig"))
    if not _NEEDED_SETTINGS.items() <= in_file.items():
        raise ValueError(f"{own} would let calls past askup; add {json.dumps(_NEEDED_SETTINGS)} to it")
    return own
