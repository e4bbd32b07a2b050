"""Builds the Cython kernels in native/, the audit's hot modules, and the gRPC stubs from proto/.

SLICEWRIGHT_BUILD chooses the kernels' variant: release (the default), checked or asan.
"""

import os
import shutil
from importlib.resources import files
from pathlib import Path

from Cython.Build import cythonize
from grpc_tools import protoc
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

COMPILER_FLAGS = {
    "release": ["-O2", "-g0"],
    "checked": ["-O1", "-g0"],
    "asan": ["-O1", "-g", "-fsanitize=address", "-fno-omit-frame-pointer"],
}
VARIANT = os.environ.get("SLICEWRIGHT_BUILD") or "release"
if VARIANT not in COMPILER_FLAGS:
    raise SystemExit(f"SLICEWRIGHT_BUILD is {VARIANT!r}; use one of {', '.join(COMPILER_FLAGS)}")
# A folder for each variant, or setuptools would take one's objects for another's.
BUILD_FOLDER = f"build/{VARIANT}"


class BuildWithStubs(build_py):
    def run(self) -> None:
        if not self.editable_mode:
            # Modules that have since been deleted would otherwise reach the wheel.
            shutil.rmtree(Path(self.build_lib, "slicewright"), ignore_errors=True)
        super().run()
        target = "engine" if self.editable_mode else self.build_lib
        arguments = [
            "protoc",
            "-Iproto",
            f"-I{files('grpc_tools') / '_proto'}",
            f"--python_out={target}",
            f"--pyi_out={target}",
            f"--grpc_python_out={target}",
            *map(str, sorted(Path("proto").rglob("*.proto"))),
        ]
        if protoc.main(arguments):
            # An editable build swallows ordinary exceptions and would keep the old stubs.
            raise SystemExit("protoc failed")


def kernels() -> list[Extension]:
    extensions = [
        Extension(
            f"slicewright.kernels.{source.stem}",
            [str(source)],
            extra_compile_args=COMPILER_FLAGS[VARIANT],
            extra_link_args=[flag for flag in COMPILER_FLAGS[VARIANT] if flag.startswith("-fsanitize")],
        )
        for source in sorted(Path("native").glob("*.pyx"))
    ]
    directives = {
        "language_level": 3,
        "boundscheck": VARIANT == "checked",
        "initializedcheck": VARIANT == "checked",
        "wraparound": False,
        "cdivision": True,
    }
    return cythonize(
        extensions, include_path=[headers()], build_dir=f"{BUILD_FOLDER}/c", compiler_directives=directives
    )


def audit() -> list[Extension]:
    """The audit is Python. Those of its modules that have a .pxd beside them are compiled as they stand."""
    if VARIANT != "release":
        return []
    extensions = [
        Extension(
            f"slicewright.audit.{types.stem}",
            [str(types.with_suffix(".py"))],
            extra_compile_args=COMPILER_FLAGS[VARIANT],
        )
        for types in sorted(Path("engine/slicewright/audit").glob("*.pxd"))
    ]
    # Cython would refuse a subclass where an annotation names a built-in type.
    directives = {"language_level": 3, "annotation_typing": False, "binding": False}
    return cythonize(
        extensions, include_path=["engine"], build_dir=f"{BUILD_FOLDER}/c", compiler_directives=directives
    )


def headers() -> str:
    """Cython finds a module's declarations by its full name, so native/ must appear under that name."""
    link = Path(BUILD_FOLDER, "include", "slicewright", "kernels")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath("native", link.parent))
    return str(link.parents[1])


setup(
    ext_modules=kernels() + audit(),
    cmdclass={"build_py": BuildWithStubs},
    options={"build": {"build_base": BUILD_FOLDER, "parallel": os.cpu_count()}},
)
