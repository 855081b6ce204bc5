"""Reads a definitions file for the stand-in, by the keys that the real SDK insists on.

python list_definitions.py FILE SDK_MAJOR prints a line for each name and architecture.
"""

import sys
from pathlib import Path

import yaml


def entries(document, major):
    if major == "0":
        for name, counter in document.items():
            for listed, meaning in counter["architectures"].items() if "-" not in name else ():
                yield name, listed.split("/"), meaning
        return
    for counter in document["rocprofiler-sdk"]["counters"]:
        assert "description" in counter
        for meaning in counter["definitions"]:
            yield counter["name"], meaning["architectures"], meaning


if __name__ == "__main__":
    document = yaml.load(Path(sys.argv[1]).read_bytes(), yaml.CSafeLoader)
    for name, architectures, meaning in entries(document, sys.argv[2]):
        for architecture in architectures:
            formula = "".join(meaning.get("expression", "-").split())
            print(name, architecture, meaning.get("block", "-"), meaning.get("event", 0), formula)
