"""Builds the C++ module that decodes on a CPU. All else is declared in pyproject.toml."""

from setuptools import Extension, setup

SOURCES = "fairseq_divslt/decoding/csrc"
FLAGS = ["-std=c++17", "-O3", "-g0", "-fopenmp", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"]
FLAGS += ["-Wno-uninitialized", "-Wno-maybe-uninitialized"]  # GCC 12 says so of its own AVX-512 intrinsics

setup(
    ext_modules=[
        Extension(
            "fairseq_divslt.decoding._native",
            [f"{SOURCES}/module.cpp"],
            depends=[f"{SOURCES}/{name}.h" for name in ("kernels", "products", "passes", "functions")],
            extra_compile_args=FLAGS,
            extra_link_args=["-fopenmp"],  # torch has loaded the same library, so both use one pool of threads
            optional=True,  # without a compiler that has OpenMP, torch's own layers do the work
        )
    ]
)
