"""Prints "passed NAME" or "failed NAME" for each case in JUnit reports, for scripts/test to count.

CTest reports a cmocka suite as one case, so the suite's own cases are read from its output.
"""

import re
import sys
from xml.etree import ElementTree

for report in sys.argv[1:]:
    for case in ElementTree.parse(report).iter("testcase"):
        name, output = case.get("name"), case.findtext("system-out", "")
        for inner in re.findall(r"^\[ +OK \] (.+)$", output, re.MULTILINE):
            print("passed", name, inner)
        if any(child.tag in ("failure", "error", "skipped") for child in case):
            print("failed", name)
        elif "[  SKIPPED ]" in output:
            print("failed", name, "(it skipped a case)")
        elif "OK ]" not in output:
            print("passed", name)
