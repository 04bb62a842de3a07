"""Every public name explains itself in an editor."""

import importlib
import inspect
import pkgutil

import pytest

import claimcheck.adapters

ADAPTERS = [name for _, name, _ in pkgutil.iter_modules(claimcheck.adapters.__path__)]
MODULES = [
    *("", ".stores", ".guards", ".mapping", ".testing", ".adapters"),
    *(f".adapters.{name}" for name in ADAPTERS if not name.startswith("_")),
]


def public_names(module):
    own = (name for name, v in vars(module).items() if inspect.getmodule(v) is module)
    for name in getattr(module, "__all__", [name for name in own if not name.startswith("_")]):
        value = getattr(module, name)
        if inspect.isclass(value) or inspect.isfunction(value):
            yield name, value
        for member, inner in vars(value).items() if inspect.isclass(value) else ():
            if not member.startswith("_") and (
                inspect.isfunction(inner) or type(inner) is property
            ):
                yield f"{name}.{member}", getattr(value, member)


@pytest.mark.parametrize("name", MODULES)
def test_each_has_a_docstring(name):
    found = dict(public_names(importlib.import_module(f"claimcheck{name}")))
    assert found
    docs = {name: inspect.getdoc(value) or "" for name, value in found.items()}
    assert [name for name, doc in docs.items() if not doc or doc.startswith(f"{name}(")] == []
