"""The report, as Markdown."""

import math

from ..tables import markdown


def _targets(races, summary):
    """The targets that were set for an H100, beside what was measured."""
    from ..measuring import BATCH

    rows = []
    if coco := races.get("coco"):
        rows.append(("compute() on coco, ms", coco.parts["compute()"], 10))
        rows.append(("box update(), ms a batch", coco.parts["update()"] / math.ceil(coco.images / BATCH), 0.2))
    rows = [(*row, "at most", row[1] <= row[2]) for row in rows]
    for name in ("masks", "float_masks", "mask_logits", "rle_targets"):
        if name in races:
            each = summary[name]["our ms"] / races[name].images
            rows.append((f"{name}, ms an image", each, 0.1, "at most", each <= 0.1))
            if ratio := summary[name].get("ratio"):
                rows.append((f"{name}, times {summary[name]['fastest peer']}", ratio, 50, "at least", ratio >= 50))
    return [
        {"figure": name, "measured": f"{value:.3g}", "H100 target": f"{bound} {target}", "met": "yes" if met else "no"}
        for name, value, target, bound, met in rows
    ]


def text(outcomes, args, seconds):
    from ..against_peers import Result
    from ..summary import row

    def done(kind):
        own = {name: each for name, each in outcomes.items() if name.startswith(kind) and each.status == "done"}
        return {name.removeprefix(kind): each.value for name, each in own.items()}

    races = {name: Result(**value) for name, value in done("race: ").items()}
    summary = {name: row(name, result) for name, result in races.items()}
    size = " The inputs are tiny, so the times mean nothing." if args.tiny else ""
    sections = [
        f"# On {args.device}, seed {args.seed}, in {seconds:.0f} s",
        done("machine").get("", "") + size,
        "## Against the fastest peer\n\nInputs lie on the device, and a peer's time includes its downloads.",
        markdown(list(summary.values())),
        "## Targets",
        markdown(_targets(races, summary)),
        "## Ranks",
        markdown(list(done("ranks: ").values())),
        "## Checks",
        "\n".join(
            [f"- As on the CPU: {', '.join(done('as on the CPU: ')) or 'nothing'}."]
            + [f"- {name}: {result}." for name, result in done("tests: ").items()]
        ),
    ]
    for status in ("skipped", "failed"):
        reasons = {name: each.value.strip() for name, each in outcomes.items() if each.status == status}
        lines = [f"- {name}: {reason[-1500:]}".replace("\n", "\n  ") for name, reason in reasons.items()]
        sections += [f"## {status.capitalize()}", "\n".join(lines) or "Nothing."]
    return "\n\n".join(sections)
