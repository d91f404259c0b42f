"""The general layers ask a loss or a target what it can do, and never what it is."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

import orthostat
from orthostat.fitting.loss import Loss
from orthostat.targets import Target

PACKAGE = Path(orthostat.__file__).parent
MODULES = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py") if path.stem != "__main__"]


def descendants(base):
    return {name for child in base.__subclasses__() for name in {child.__name__, *descendants(child)}}


def last_name(node):
    """`b` for both `b` and `a.b`."""
    return getattr(node, "attr", getattr(node, "id", None))


def classes_checked(node):
    """The part of the code that names them, if this is a test of a type."""
    if isinstance(node, ast.Call) and last_name(node.func) in ("isinstance", "issubclass"):
        return node.args[1]
    if isinstance(node, ast.Compare) and ("type(" in ast.unparse(node) or "__class__" in ast.unparse(node)):
        return node
    return node.cls if isinstance(node, ast.MatchClass) else None


def compares_a_name(node):
    return isinstance(node, ast.Compare) and ast.unparse(node.left).endswith(("target.name", "loss.title"))


def offences(source, kinds):
    found = []
    for node in ast.walk(ast.parse(source)):
        classes = classes_checked(node)
        if compares_a_name(node) or (classes and kinds & set(map(last_name, ast.walk(classes)))):
            found.append(ast.unparse(node))
    return found


@pytest.fixture(scope="module")
def kinds():
    for module in MODULES:
        import_module(".".join(["orthostat", *module.with_suffix("").parts]).removesuffix(".__init__"))
    return descendants(Loss) | descendants(Target)


def test_no_module_outside_the_designs_tests_the_type_of_a_loss_or_target(kinds):
    general = [module for module in MODULES if module.parts[0] != "designs"]
    found = {str(module): offences((PACKAGE / module).read_text("utf-8"), kinds) for module in general}
    assert {module: tests for module, tests in found.items() if tests} == {}


@pytest.mark.parametrize(
    "source",
    [
        "isinstance(fit.loss, Entry)",
        "isinstance(target, str | targets.Lasso)",
        "type(target) is Linear",
        "fit.target.name in ('lasso', 'sparse')",
        "match loss:\n case Derivative(): pass",
    ],
)
def test_the_check_finds_such_a_test(kinds, source):
    assert offences(source, kinds)
