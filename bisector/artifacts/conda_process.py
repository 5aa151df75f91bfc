"""Lists and installs conda packages with py-rattler. It runs as a process of its own, so that it can be stopped.

The one argument is a request as JSON. The answer is JSON on standard output, and progress goes to standard error.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from rattler import Gateway, Subdir, VirtualPackage, VirtualPackageOverrides, install, solve
from rattler.exceptions import InvalidMatchSpecError, SolverError

NO_DRIVER = "this machine has no NVIDIA driver. To install it anyway, set CONDA_OVERRIDE_CUDA=12.8 or the like"


async def answer(request: dict[str, Any]) -> dict[str, Any]:
    gateway = Gateway(cache_dir=Path(request["cache"], "repodata"))
    channels, platforms = request["channels"], [Subdir.current(), Subdir("noarch")]
    if "prefix" not in request:
        found = await gateway.query(channels, platforms, request["specs"], recursive=False)
        records = sorted((record for group in found for record in group), key=lambda record: record.version)
        return {
            "builds": [
                [str(one.version), str(one.build), one.timestamp.isoformat() if one.timestamp else ""]
                for one in records
            ]
        }
    # Without the driver among the machine's traits, dependencies such as PyTorch are solved for the CPU too.
    detected = VirtualPackage.detect(VirtualPackageOverrides.from_env())
    others = [one for one in detected if "__cuda" not in str(one.into_generic())]
    traits = detected if request["cuda"] else others
    try:
        solved = await solve(
            channels, request["specs"], gateway, platforms, virtual_packages=traits, add_pip_as_python_dependency=True
        )
    except (SolverError, InvalidMatchSpecError) as error:
        no_driver = request["cuda"] and len(others) == len(detected) and "__cuda" in str(error)
        return {"unsolvable": NO_DRIVER if no_driver else str(error)}
    size = sum(record.size or 0 for record in solved) / 1e6
    print(f"Installing {len(solved)} conda packages, of {size:,.0f} MB if none is cached", file=sys.stderr, flush=True)
    # A package's link scripts would run here, outside any sandbox.
    await install(
        solved,
        request["prefix"],
        Path(request["cache"], "packages"),
        execute_link_scripts=False,
        show_progress=False,
    )
    return {}


if __name__ == "__main__":
    try:
        reply = asyncio.run(answer(json.loads(sys.argv[1])))
    except Exception as error:  # rattler's exceptions have no common base
        reply = {"fault": str(error)}
    print(json.dumps(reply), flush=True)
    os._exit(0)  # its threads can crash an interpreter that is shutting down
