"""Recognising a prompt that only agrees to what the model has proposed."""

import re

_AGREEING = """
    yes yep yeah yup y ok okay sure go proceed continue lgtm approved approve agreed do good great
    fine perfect implement ship
"""
_FILLER = """
    ahead please it that this so on for with and the a plan looks sounds let s lets thanks thank you
    all of them now just then me to right
"""
_MOST_WORDS = 10


def is_approval(prompt: str) -> bool:
    """Whether a prompt only agrees, like "yes, go ahead", and says nothing of what is wanted."""
    words = re.findall(r"\w+", prompt[:200].lower())
    if len(words) > _MOST_WORDS:
        return False
    significant = set(words) - set(_FILLER.split())
    return bool(significant) and significant <= set(_AGREEING.split())
