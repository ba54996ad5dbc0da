"""Maps reasoning effort to whichever variables a template has for it."""

from furca.core.constraints import Effort
from furca.turns.template import ChatTemplate

EFFORTS: tuple[Effort, ...] = ("off", "low", "medium", "high")

# A variable's value for off, and for any other effort.
_SWITCHES: dict[str, tuple[object, object]] = {
    "enable_thinking": (False, True),
    "thinking": (False, True),
    "reasoning": (False, True),
    "disable_reasoning": (True, False),
    "skip_thinking": (True, False),
    "thinking_mode": ("disabled", "enabled"),
    "thinking_option": ("off", "on"),
}
_LEVELS = ("reasoning_effort", "thinking_effort", "reasoning_strength")
_WORDS_FOR_OFF = ("none", "no_think", "minimal")
_BUDGET_TOKENS = {"off": 0, "low": 1024, "medium": 4096, "high": -1}


def effort_settings(template: ChatTemplate, effort: Effort | None) -> dict[str, object]:
    """None leaves the template's default. A template with no such variables is unaffected."""
    if effort is None:
        return {}
    settings: dict[str, object] = {name: pair[effort != "off"] for name, pair in _SWITCHES.items()}
    settings |= dict.fromkeys(_LEVELS, _level(template.literals, effort))
    settings["thinking_budget"] = _BUDGET_TOKENS[effort]
    return {name: value for name, value in settings.items() if name in template.settings}


def _level(words: frozenset[str], effort: Effort) -> str:
    """The nearest level among the words that the template knows."""
    if effort == "off":
        return next((word for word in _WORDS_FOR_OFF if word in words), "low")
    if effort == "medium" and "medium" not in words and {"low", "high"} <= words:
        return "high"
    return effort
