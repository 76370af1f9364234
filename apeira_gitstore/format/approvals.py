"""Recognising a prompt that only agrees to what the model has proposed."""

import re

_AGREEING = """
    yes yep yeah yup y ok okay sure go proceed continue lgtm approved approve agreed do good great
    fine perfect implement ship
"""
_FILLING = """
    ahead please it that this so on for with and the a plan looks sounds let s lets thanks thank you
    all of them now just then me to right
"""
_MOST_WORDS = 10


def is_approval(prompt: str) -> bool:
    """Whether a prompt is such as "yes, go ahead", and so says nothing of what is wanted."""
    words = re.findall(r"\w+", prompt[:200].lower())
    rest = {*words} - {*_FILLING.split()}
    return len(words) <= _MOST_WORDS and bool(rest) and rest <= {*_AGREEING.split()}
