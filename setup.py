"""Build the Cython extensions. GLMPY_CHECKED=1 adds bounds checks and AddressSanitizer."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

checked = bool(os.environ.get("GLMPY_CHECKED"))
sanitize = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g"] if checked else []
# The two -fno flags let loops with selects and square roots vectorize; they change no result.
unix = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", *sanitize]
# Under clang, Cython marks inline functions "unused", which cannot be combined with cloning.
unix += ["-DCYTHON_INLINE=inline", "-Wno-unused-function"]
flags = {
    "extra_compile_args": ["/O2"] if sys.platform == "win32" else unix,
    "extra_link_args": sanitize,
}

extensions = [
    Extension(".".join(source.with_suffix("").parts), [source.as_posix()], **flags)
    for source in sorted(Path("glmpy").rglob("*.pyx"))
]
# One copy of Cython's memoryview code for all modules halves the build time.
extensions.append(Extension("glmpy.runtime._shared", ["glmpy/runtime/_shared.c"], **flags))

setup(
    ext_modules=cythonize(
        extensions,
        shared_utility_qualified_name="glmpy.runtime._shared",
        force=checked,
        compiler_directives={
            "language_level": 3,
            "boundscheck": checked,
            "initializedcheck": checked,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
