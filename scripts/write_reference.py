"""Write docs/commands.md and docs/python.md from the source.

python scripts/write_reference.py           # rewrite them
python scripts/write_reference.py --check   # fail if they are out of date
"""

import inspect
import re
import sys
from pathlib import Path

import griffe
import typer

import wsidask
from wsidask.cli import app

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Written by scripts/write_reference.py. Edit the source, not this page. -->"
# What public functions return or take, besides the names that `wsidask` exports.
OTHER_CLASSES = [
    "Search",
    "Batch",
    "Rows",
    "IndexRun",
    "Annotation",
    "Measures",
    "SimilarityMap",
    "Evaluation",
]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def commands_page():
    group = typer.main.get_command(app)
    yield "# Commands"
    yield NOTICE
    yield table(
        ["command", "job"],
        [[f"[`{name}`](#wsidask-{name})", one.help.split("\n\n")[0]] for name, one in group.commands.items()],
    )
    for name, command in group.commands.items():
        context = typer.Context(command, info_name=name)
        yield f"## wsidask {name}"
        yield f"`wsidask {name} {' '.join(command.collect_usage_pieces(context))}`"
        yield inspect.cleandoc(command.help)
        records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
        yield table(["argument or option", "meaning"], [[f"`{flag}`", text] for flag, text in records])


def docstring(member):
    return member.docstring.value if member.docstring else ""


def function_section(function, heading):
    """Its signature, with the keywords that a typed dictionary gathers spelled out."""
    parameters, starred = [], False
    for parameter in function.parameters:
        if parameter.kind is griffe.ParameterKind.keyword_only and not starred:
            parameters.append("*")
        starred |= parameter.kind in (griffe.ParameterKind.keyword_only, griffe.ParameterKind.var_positional)
        if parameter.kind is griffe.ParameterKind.var_keyword:
            keywords = re.search(r"Unpack\[(\w+)\]", str(parameter.annotation))
            names = CLASSES[keywords[1]].all_members if keywords else ()
            parameters += ["*"] * (not starred) + [f"{name}=..." for name in names]
        elif parameter.kind is griffe.ParameterKind.var_positional:
            parameters.append(f"*{parameter.name}")
        elif parameter.name not in ("self", "cls"):
            parameters.append(parameter.name + (f"={parameter.default}" if parameter.default else ""))
    result = f" -> {function.returns}" if function.returns and str(function.returns) != "None" else ""
    yield heading
    yield f"`{function.name}({', '.join(parameters)}){result}`"
    yield docstring(function)


def class_section(kind):
    yield f"## {kind.name}"
    yield docstring(kind)
    public = {name: member for name, member in kind.members.items() if not name.startswith("_")}
    attributes = [member for member in public.values() if member.is_attribute]
    if attributes:
        rows = [
            [f"`{a.name}`", f"`{a.annotation}`" if a.annotation else "", docstring(a)] for a in attributes
        ]
        yield table(["attribute", "type", "meaning"], rows)
    for name, member in public.items():
        if member.is_function:
            yield from function_section(member, f"### {kind.name}.{name}")


def python_page():
    exported = {name: getattr(wsidask, name) for name in wsidask.__all__}
    found = {
        name: PACKAGE[f"{value.__module__}.{value.__name__}".removeprefix("wsidask.")]
        for name, value in exported.items()
        if callable(value)
    }
    yield "# Python API"
    yield NOTICE
    yield "Keywords are the [commands'](commands.md) flags with underscores. A repeated flag is a list."
    yield "## Functions"
    for name, member in found.items():
        if member.is_function:
            yield from function_section(member, f"### wsidask.{name}")
    for kind in [*(member for member in found.values() if member.is_class), *map(CLASSES.get, OTHER_CLASSES)]:
        yield from class_section(kind)


def classes_in(module):
    for member in module.members.values():
        if not member.is_alias:
            yield from classes_in(member) if member.is_module else [member] if member.is_class else ()


PACKAGE = griffe.load("wsidask", search_paths=[ROOT])
CLASSES = {kind.name: kind for kind in classes_in(PACKAGE)}

if __name__ == "__main__":
    for name, parts in {"commands.md": commands_page(), "python.md": python_page()}.items():
        page, text = ROOT / "docs" / name, "\n\n".join(filter(None, parts)) + "\n"
        if "--check" not in sys.argv:
            page.write_text(text, "utf-8")
        elif page.read_text("utf-8") != text:
            sys.exit(f"docs/{name} is out of date; run python scripts/write_reference.py")
