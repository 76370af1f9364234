"""Serving conversations over AG-UI. It needs the extra `agui`."""

from importlib.util import find_spec

if not find_spec("ag_ui"):
    raise ImportError("apeira.agui needs ag-ui-protocol. Run: pip install 'apeira[agui]'")

from apeira.agui.server import AgUiServer

__all__ = ["AgUiServer"]
