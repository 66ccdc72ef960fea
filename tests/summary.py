"""Ends a run with the back ends that ran, and each reason for a skip once."""

from collections import Counter


def summarize(reporter, absent):
    ran = Counter(
        value
        for outcome in ("passed", "failed")
        for report in reporter.stats.get(outcome, [])
        for key, value in getattr(report, "user_properties", [])
        if key == "backend"
    )
    skips = Counter(report.longrepr[2] for report in reporter.stats.get("skipped", []))
    lines = [
        f"Back ends run: {', '.join(f'{name} ({ran[name]})' for name in sorted(ran)) or 'none'}"
    ]
    if absent:
        lines.append(f"Absent: {', '.join(f'{name} ({why})' for name, why in absent.items())}")
    lines += [f"Skipped {count}: {why.removeprefix('Skipped: ')}" for why, count in skips.items()]
    reporter.section("what ran")
    for line in lines:
        reporter.line(line)
