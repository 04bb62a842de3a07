"""What pyproject.toml declares. `.ci/versions` runs the tests on the lowest of these versions."""

import sys

import pytest
from packaging.requirements import Requirement

from tests.support.source import MODULES, ROOT, imports_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest installs it there.

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOR_USERS = [PROJECT["dependencies"], *(EXTRAS[name] for name in EXTRAS.keys() - {"test", "bench"})]
DECLARED = {r.name: r.specifier for group in FOR_USERS for r in map(Requirement, group)}
# We import these only after the user has handed us one of their objects.
USERS_OWN = {"django", "numpy", "pandas", "psycopg", "sqlalchemy"}


def test_every_imported_package_is_declared():
    imported = {name.partition(".")[0] for module in MODULES for name in imports_of(module)}
    imported -= {"claimcheck", "annotationlib", *sys.stdlib_module_names, *USERS_OWN}
    assert "pydantic" in imported
    declared = {name.replace("-", "_").removesuffix("_py") for name in DECLARED}
    assert imported <= declared


def test_pydantic_3_is_shut_out_because_the_codec_reads_core_schemas():
    assert "2.99" in DECLARED["pydantic"] and "3.0" not in DECLARED["pydantic"]


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("celery", "5.5.0"),
        ("click", "8.2.0"),
        ("dramatiq", "1.18.0"),
        ("pydantic", "2.11.0"),
        ("redis", "5.2.1"),
    ],
)
def test_a_release_that_works_is_not_shut_out(name, version):
    assert version in DECLARED[name]
