"""The history as people and programs read it."""

from ..history.text import printable
from .summary import Summary, summarize
from .terminal.summary import render_summary

__all__ = ["Summary", "printable", "render_summary", "summarize"]
