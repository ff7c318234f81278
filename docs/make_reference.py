"""Write reference.md from the docstrings: ``python docs/make_reference.py``."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import surveyblend as sb
from surveyblend.estimators.base import Estimator

HEAD = "# API reference\n\nGenerated from the docstrings by `python docs/make_reference.py`."
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)


def markdown(documented):
    """A NumPy-style docstring as Markdown."""
    text, *sections = SECTION.split((inspect.getdoc(documented) or "").replace("``", "`"))
    parts = [text.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in ("Parameters", "Attributes", "Returns", "Raises"):
            entries = [entry.partition("\n") for entry in re.split(r"\n(?=\S)", body.strip())]
            body = "\n".join(
                f"- {heading(head)} {' '.join(rest.split())}".rstrip() for head, _, rest in entries
            )
        elif title == "Examples":
            body = f"```pycon\n{body.strip()}\n```"
        parts += [f"*{title}*", body.strip()]
    return "\n\n".join(filter(None, parts))


def heading(line):
    name, _, kind = line.partition(" : ")
    return f"`{name}` ({kind})." if kind else f"`{name}`."


def call(name, function):
    signature = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return f"{name}{signature.replace(parameters=plain, return_annotation=signature.empty)}"


def members(cls):
    """The public methods and properties that this package defines, less those of every estimator."""
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("surveyblend") and (base is not Estimator or cls is Estimator):
            found |= {name: (base, it) for name, it in vars(base).items() if not name.startswith("_")}
    kinds = (property, cached_property, classmethod, type(members))
    return {name: pair for name, pair in found.items() if isinstance(pair[1], kinds) and pair[1].__doc__}


def entry(name, it, shown):
    if inspect.isclass(it) and issubclass(it, Exception):
        return [f"### {name}", markdown(it)]
    parts = [f"### {name}"]
    if it is not sb.Population and it is not Estimator:
        parts.append(f"```py\n{call(name, it)}\n```")
    parts.append(markdown(it))
    inherited = {}
    for member, (base, value) in members(it).items() if inspect.isclass(it) else ():
        if (first := shown.setdefault((base, member), name)) != name:
            inherited.setdefault(first, []).append(f"`{member}`")
        else:
            title = (
                member if isinstance(value, property | cached_property) else call(member, getattr(it, member))
            )
            parts += [f"#### `{title}`", markdown(value)]
    return parts + [f"As in {first}: {', '.join(names)}." for first, names in inherited.items()]


def reference():
    public = {name: getattr(sb, name) for name in sorted(sb.__all__, key=str.casefold)}
    modules = {name: it for name, it in public.items() if inspect.ismodule(it)}
    estimators = {
        name: it for name, it in public.items() if inspect.isclass(it) and issubclass(it, Estimator)
    }
    groups = {
        "Estimators": {"Every estimator": Estimator, **estimators},
        "Data and tools": {name: it for name, it in public.items() if name not in modules | estimators},
        **{
            f"sb.{prefix}": {f"{prefix}.{name}": getattr(module, name) for name in sorted(module.__all__)}
            for prefix, module in modules.items()
        },
    }
    parts, shown = [HEAD], {}
    for title, group in groups.items():
        parts += [f"## {title}", *(part for name, it in group.items() for part in entry(name, it, shown))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8")
