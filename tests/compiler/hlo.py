"""What a compiled program's text says about its one-kernel calls."""

import re


def kernels(text):
    """The body of each computation that is hinted to be one kernel, and not made one by XLA."""
    bodies = dict(re.findall(r"^(%\S+) \(.*\{\n((?:  .*\n)*)\}", text, re.MULTILINE))
    calls = re.findall(r' call\(.*to_apply=(%[^\s,]+).*"false",xla_cpu_small_call="true"', text)
    return [bodies[name] for name in calls]


def unused_parameters(text):
    """The parameters that nothing in their kernel reads. XLA aborts on most of these."""
    return [
        name
        for body in kernels(text)
        for name in re.findall(r"^  (%\S+) = .* parameter\(\d+\)", body, re.MULTILINE)
        if not re.search(re.escape(name) + r"[,)]", body)
    ]
