"""MkDocs hooks: the parts of the reference that come from the product itself.

A page asks for one with a line such as ``<!-- generated: commands -->``.
"""

import argparse
import logging
import re
from functools import partial
from pathlib import Path

from atf import _api, _cli
from atf._plugin import options
from atf._wait import DEFAULT_TIMEOUT

log = logging.getLogger("mkdocs.hooks.manual")


def on_page_markdown(markdown, **_):
    def generate(match):
        return "\n".join(GENERATORS[match[1]]())

    return re.sub(r"^<!-- generated: ([a-z ]+) -->$", generate, markdown, flags=re.MULTILINE)


def on_page_content(html, **_):
    """Give a signature the number behind its constant, and drop reST's mark of an example."""
    return html.replace(">DEFAULT_TIMEOUT<", f">{DEFAULT_TIMEOUT:g}<").replace("::</p>", ":</p>")


def on_post_build(config):
    pages = "".join(page.read_text() for page in Path(config.docs_dir).rglob("*.md"))
    for name in _api.CLASSES:
        if not re.search(rf"^::: atf\.{name}$", pages, re.MULTILINE):
            log.warning("No page describes atf.%s. Add the line `::: atf.%s` to one.", name, name)


def commands(parser=None):
    """Each command's own help."""
    for action in (parser or _cli.parser_of_commands())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                command.formatter_class = partial(
                    argparse.HelpFormatter, max_help_position=30, width=90
                )
                command.color = False
                yield f"## {command.prog}\n\n```text\n{command.format_help()}```\n"
                yield from commands(command)


def pytest_options():
    """What the plugin tells pytest's parser."""
    rows = []

    class Listener:
        def getgroup(self, *_):
            return self

        def addoption(self, flag, *, help, metavar="", **_):
            if help != argparse.SUPPRESS:
                rows.append(f"| `{f'{flag} {metavar}'.strip()}` | {help} |")

        def addini(self, *_, **__):
            pass

        def parse_known_args(self, _):
            return argparse.Namespace()

    options.add_own(Listener())
    options.add_upstream(Listener())
    return ["| Option | Meaning |", "|---|---|", *rows]


def flat_functions():
    for name in sorted(_api.FLAT, key=str.lower):
        yield f"::: atf.{name}\n"


GENERATORS = {"commands": commands, "options": pytest_options, "flat functions": flat_functions}
