"""The history as people and programs read it."""

from .summary import Summary, summarize
from .terminal import render_summary
from .text import printable

__all__ = ["Summary", "printable", "render_summary", "summarize"]
