"""The namespace of a conversation, whose name may be any text.

Each part between slashes stays as it is if every file system keeps it apart from other names.
Otherwise it is percent-encoded, as in a URL, and if that is too long, cut short with a digest.
"""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from urllib.parse import unquote

from apeira import SessionError
from apeira.backend import is_valid_name
from apeira_gitstore.history.ref_names import RefNames
from apeira_gitstore.repo.refs import Refs

SHORTENED = "%%"

_EMPTY = "%"
_LONGEST_PART = 140
_KEPT_OF_A_LONG_PART = 24
_LONGEST_NAMESPACE = 170  # Leaves room for a branch within the 200 bytes of a full name.
_LONGEST_FILE_NAME = 255
_LONGEST_NAME = 10_000
_MISPLACED = re.compile(r"^[.-]|\.(?=\.|lock$|$)|^@$|^m(?=ain$)")  # `main` is a branch's name.


def new_namespace(parent: str | None, name: str) -> str | None:
    """Return the namespace that a new conversation gets. The name "" is the parent itself."""
    if len(name) > _LONGEST_NAME:
        raise SessionError("invalid_ref", f"Give a name of up to {_LONGEST_NAME:,} characters.")
    parts = [escape(part) for part in parts_of(name)]
    if parent:
        parts.insert(0, parent)
    namespace = "/".join(parts)
    size = len(namespace.encode())
    if name and (size > _LONGEST_NAMESPACE or _size_as_one_folder(namespace) > _LONGEST_FILE_NAME):
        raise SessionError(
            "invalid_ref",
            f"The name {name[:60]!r}… has too many long parts. Use fewer slashes, or ids.",
        )
    return namespace or None


def find_namespaces(refs: Refs, within: RefNames, parts: Sequence[str]) -> list[str]:
    """List the namespaces that a name stands for: those that exist, or else the one it would get.

    There may be several, since a namespace that was created unescaped, such as `Bob`, counts too.
    """
    folders = [within.folder]
    for part in parts:
        options = [(folder, each) for folder in folders for each in spellings(part)]
        existing = []
        if len(options) > 1:
            existing = [
                (folder, each)
                for folder, each in options
                if refs.has_folder(within.heads + folder, each)
            ]
        folders = [f"{folder}{each}/" for folder, each in existing or options[:1]]
    return [each.removesuffix("/") for each in folders]


def find_namespace(refs: Refs, within: RefNames, name: str) -> str:
    """Return a conversation's namespace, or raise `ambiguous`."""
    first, *others = find_namespaces(refs, within, parts_of(name))
    if others:
        raise SessionError(
            "ambiguous",
            f"{name!r} is both the namespace {first!r} and {others[0]!r}. Open each with "
            "`git_storage(path, namespace=...)`, or move one's branches with `apeira rename`.",
        )
    return first


def relative_name(within: RefNames, name: str) -> str:
    """Turn a conversation's whole name into the one that it has within a namespace."""
    return "/".join(parts_of(name)[within.folder.count("/") :])


def as_a_name(prefix: str) -> str:
    """Remove a prefix's trailing `/`. A lone `/` stays, since "" would match every name."""
    return prefix.removesuffix("/") or prefix


def parts_of(name: str) -> list[str]:
    return name.split("/") if name else []


def spellings(part: str) -> list[str]:
    """List how a part of a name may appear in a ref: escaped, and also as is if unambiguous."""
    escaped = escape(part)
    is_literal = (
        part != escaped
        and is_valid_name(f"a/{part}")
        and name_of(part) == part
        and SHORTENED not in part
    )
    return [escaped, part] if is_literal else [escaped]


def name_of(namespace: str) -> str:
    """Return the name of the conversation in a namespace. Shortened parts stay as they are."""
    return "/".join(map(_unescape, namespace.split("/"))) if "%" in namespace else namespace


def escape(part: str) -> str:
    """Turn one part of a conversation's name into a valid part of a ref's name."""
    keeps_letters = unicodedata.is_normalized("NFC", part)
    escaped = "".join(
        each if _is_plain(each) and (keeps_letters or each.isascii()) else _percent(each)
        for each in part
    )
    escaped = _MISPLACED.sub(lambda match: _percent(match[0]), escaped) or _EMPTY
    if _size_as_one_folder(escaped) <= _LONGEST_PART:
        return escaped
    start = escaped.encode()[:_KEPT_OF_A_LONG_PART].decode(errors="ignore")
    digest = hashlib.sha256(part.encode(errors="surrogatepass")).hexdigest()[:24]
    return start + SHORTENED + digest


def _size_as_one_folder(namespace: str) -> int:
    """Count the bytes of the folder of a namespace's private refs, which escapes it once more."""
    return len(namespace.encode()) + 2 * (namespace.count("/") + namespace.count("%"))


def _unescape(part: str) -> str:
    try:
        name = "" if part == _EMPTY else unquote(part, errors="surrogatepass")
    except UnicodeDecodeError:
        return part
    return name if escape(name) == part else part


def _is_plain(character: str) -> bool:
    return character in "_-.@+=," or (character.isalnum() and character == character.casefold())


def _percent(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogatepass"))
