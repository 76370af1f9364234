"""Remembering the commits whose credentials were masked, so that a push need not scan them."""

import re
from collections.abc import Mapping

from apeira_gitstore.catalog.catalog import SCANNED, Catalog, read_notes
from apeira_gitstore.checks import named_secrets
from apeira_gitstore.checks.credential_rules import RULES
from apeira_gitstore.checks.secrets import secret_patterns
from apeira_gitstore.format.imported import digest
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.repo.objects import Oid

Range = tuple[Oid, Oid]
"""The commits `start..end` of a branch, as Git means that: with `end`, and without `start`."""


def scanned_ranges(history: GitHistory) -> dict[Oid, Oid]:
    """Map the end of each range that today's rules have scanned to its start."""
    notes = read_notes(history, SCANNED).values()
    if not notes:
        return {}
    rules = _rules_digest(secret_patterns(history))
    return {end: start for its_rules, start, end in notes if its_rules == rules}


def note_scanned(
    catalog: Catalog, history: GitHistory, ranges: Mapping[str, Range], by: list[re.Pattern[str]]
) -> None:
    """Record a range for each of some branches' refs, joined to any that it follows."""
    earlier = scanned_ranges(history)
    rules = _rules_digest(by)
    notes = {
        digest(ref): ((rules, earlier.get(start, start), end), [parse_ref(ref).namespace])
        for ref, (start, end) in ranges.items()
    }
    catalog.keep_notes(SCANNED, notes)


def _rules_digest(user_patterns: list[re.Pattern[str]]) -> str:
    patterns = [rule.pattern for rule in RULES] + user_patterns
    return digest(ascii([named_secrets.ASSIGNMENT_HINT, *(each.pattern for each in patterns)]))
