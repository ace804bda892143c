"""Running groups, each in a process of its own."""

import importlib
import multiprocessing
import sys
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor

import jax

from benchmarks import report
from benchmarks.harness import Effort, Result, Row, measure


def run_rows(rows: Iterable[Row], effort: Effort, only: str = "") -> list[Result]:
    results = []
    for row in rows:
        if only.lower() in row.work.lower():
            for result in measure(row, effort):
                print(report.line(result), file=sys.stderr, flush=True)
                results.append(result)
    return results


def run_group(group: str, effort: Effort, only: str) -> list[Result]:
    """A fresh process lets a group have its own devices, and spares it the others' caches."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_here, group, effort, only).result()


def _run_here(group: str, effort: Effort, only: str) -> list[Result]:
    if group == "mesh":  # before importing gymnax starts JAX; a power of two, so batches divide
        jax.config.update("jax_num_cpu_devices", 1 << report.cores().bit_length() - 1)
    return run_rows(importlib.import_module(f"benchmarks.{group}").rows(), effort, only)
