"""Platforms that the tests don't run on: Windows gets a plain refusal, and the lock has wheels for the others."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.markers import Marker
from packaging.tags import compatible_tags, cpython_tags, mac_platforms
from packaging.utils import parse_wheel_filename

PLATFORMS = {
    ("darwin", "x86_64"): list(mac_platforms((15, 0), "x86_64")),
    ("darwin", "arm64"): list(mac_platforms((15, 0), "arm64")),
    ("linux", "x86_64"): [f"manylinux_2_{minor}_x86_64" for minor in range(5, 37)] + ["manylinux1_x86_64"],
}


def on_windows(folder, *arguments):
    (folder / "sitecustomize.py").write_text("import sys\nsys.platform = 'win32'\nsys.modules['fcntl'] = None\n")
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("command", [["-m", "chargehand"], [Path(sys.executable).with_name("chargehand")]])
@pytest.mark.parametrize("arguments", [[], ["run", "research", "Why?"]])
def test_the_command_says_in_one_line_that_windows_is_not_supported(tmp_path, command, arguments):
    done = on_windows(tmp_path, *command, *arguments)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert "does not run on Windows" in line and "WSL" in line


def test_an_import_on_windows_raises_an_error_that_a_program_can_catch(tmp_path):
    done = on_windows(tmp_path, "-c", "try: import chargehand.tools\nexcept ImportError as error: print(error)")
    assert "does not run on Windows" in done.stdout


def locked_packages(environment):
    """The packages that `--all-extras` installs where these are the values of the markers."""
    packages = tomllib.loads((Path(__file__).parents[1] / "uv.lock").read_text())["package"]
    [root] = [each for each in packages if each["name"] == "chargehand"]
    groups = [root["dependencies"], *root["optional-dependencies"].values(), root["dev-dependencies"]["dev"]]
    needs, seen = [need for group in groups for need in group], set()
    while needs:
        need = needs.pop()
        if repr(need) in seen or ("marker" in need and not Marker(need["marker"]).evaluate(environment)):
            continue
        seen.add(repr(need))
        named = (each for each in packages if each["name"] == need["name"])
        [package] = [each for each in named if need.get("version") in (None, each["version"])]
        needs += package.get("dependencies", [])
        needs += [more for extra in need.get("extra", []) for more in package["optional-dependencies"][extra]]
        yield package


@pytest.mark.parametrize("minor", [11, 14, 15])
@pytest.mark.parametrize(("system", "machine"), PLATFORMS)
def test_every_extra_installs_from_wheels(system, machine, minor):
    platforms = PLATFORMS[system, machine]
    tags = {*cpython_tags((3, minor), [f"cp3{minor}"], platforms), *compatible_tags((3, minor), None, platforms)}
    environment = {"sys_platform": system, "platform_system": system.title(), "platform_machine": machine}
    environment |= {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.0"}

    def has_wheel(package):
        return any(tags & parse_wheel_filename(each["url"].rpartition("/")[2])[3] for each in package.get("wheels", []))

    assert {each["name"] for each in locked_packages(environment) if not has_wheel(each)} == set()
