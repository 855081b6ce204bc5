"""The ranges that mark a step of training or of an inference server."""

import re
from dataclasses import dataclass

import polars as pl

# A quick test, for polars, that every name which marks a step passes.
_MAY_BE_STEP = r"(?i)^(?:ProfilerStep#|execute_|step|iter)"

_NUMBERED = re.compile(r"ProfilerStep#\d+(?=,|$)|(?i:step|iter|iteration)(?:[ _#-]?\d+)?$")
_VLLM = re.compile(
    r"execute_(?:\d+_)?context_(\d{1,9})\((?:sq)?(\d{1,9})\w*\)"
    r"_generation_(\d{1,9})\((?:sq)?(\d{1,9})"
)
_EARLIER_VLLM = re.compile(r"execute_new_(\d{1,9})_cached_(\d{1,9})$")
_SGLANG = re.compile(r"step\[([A-Z_]+) bs=(\d{1,9})(?: toks=(\d{1,9}))?")
_SGLANG_PHASES = {"EXTEND": "prefill", "MIXED": "prefill+decode"}


@dataclass(frozen=True)
class Step:
    """A server's steps have the same `label` if they did the same kind of work."""

    label: str
    tokens: int | None = None


def steps_among(names: pl.Series) -> dict[str, Step]:
    """Of the distinct names of a capture's ranges."""
    names = names.filter(names.str.contains(_MAY_BE_STEP))
    if names.str.starts_with("ProfilerStep#").any():  # A bare `step` is then the optimizer's.
        names = names.filter(names.str.contains(r"\d"))
    return {name: step for name in names if (step := step_of(name))}


def step_of(name: str) -> Step | None:
    if numbered := _NUMBERED.match(name):
        return Step(numbered[0])
    if vllm := _VLLM.match(name):
        prefills, prompt_tokens, decodes, new_tokens = map(int, vllm.groups())
        return Step(_of_requests(prefills, decodes), prompt_tokens + new_tokens)
    if vllm := _EARLIER_VLLM.match(name):
        new, running = map(int, vllm.groups())
        return Step(_of_requests(new, running), None if new else running)
    if sglang := _SGLANG.match(name):
        phase = _SGLANG_PHASES.get(sglang[1], sglang[1].lower())
        return Step(f"{phase} bs={sglang[2]}", int(sglang[3] or sglang[2]))
    return None


def _of_requests(prefills: int, decodes: int) -> str:
    phase = "+".join(["prefill"] * bool(prefills) + ["decode"] * bool(decodes)) or "idle"
    return f"{phase} bs={prefills + decodes}"
