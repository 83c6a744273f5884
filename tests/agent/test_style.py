"""The small-model style is chosen in one place, and none of it reaches a capable model."""

import ast
from pathlib import Path

from msgspec.structs import asdict

import chargehand
from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.style import SMALL, STANDARD, shared_style
from chargehand.contracts.tools import ToolContext


def test_a_profile_and_a_tool_context_choose_the_same_style():
    assert ModelProfile(provider="p").style is ToolContext().style is STANDARD
    assert ModelProfile(provider="p", small=True).style is ToolContext(small=True).style is SMALL


def test_text_for_several_models_fits_the_smallest():
    assert shared_style([STANDARD, SMALL]) is SMALL
    assert shared_style([STANDARD]) is shared_style([]) is STANDARD


def test_every_field_differs_between_the_styles():
    assert [name for name, value in asdict(STANDARD).items() if getattr(SMALL, name) == value] == ["whole_results"]


def test_no_module_branches_on_the_small_flag():
    root, found = Path(chargehand.__file__).parent, []
    for path in root.rglob("*.py"):
        if ".small" not in (source := path.read_text(encoding="utf-8")):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.If | ast.IfExp | ast.BoolOp):
                condition = node if isinstance(node, ast.BoolOp) else node.test
                if any(isinstance(each, ast.Attribute) and each.attr == "small" for each in ast.walk(condition)):
                    found.append(f"{path.relative_to(root)}:{node.lineno}")
    assert found == []
