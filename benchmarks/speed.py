"""Furca against a native build of llama.cpp, alternating, on an otherwise idle machine.

    python -m benchmarks.speed [--quant q8|q4] [--model NAME] [--rounds N] [--only NAME]...

Both have the same threads and weight width. llama.cpp's time leaves out sampling and Furca's
includes it. llama.cpp runs every round with flash attention on and off; the setting with the
better median counts.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import furca
from benchmarks import llama_cpp, report
from furca.runtime.workloads import WORKLOADS, Workload
from furca.store.models import find_model

PEER_QUANTS = {"q8": "Q8_0", "q4": "Q4_0"}


def targets(quant: str, kernels: str) -> dict[str, float]:
    if quant == "q4":
        return {"prefill 512": 1.0, "decode": 1.0}
    prefill = 3.0 if kernels == "avx512" else 1.8
    return {"prefill 512": prefill, "decode": 1.2, "decode at 4096": 2.0, "8 streams": 2.5}


def peer_rates(gguf: Path, threads: int, workload: Workload, flash: str) -> dict[str, float]:
    command = [
        *(llama_cpp.tool("llama-batched-bench"), "-m", gguf, "-t", threads, "-fa", flash),
        *("-npp", workload.prompt_tokens, "-ntg", max(workload.decode_tokens, 1)),
        *("-npl", workload.streams, "-c", workload.streams * workload.context + 256),
        *("--output-format", "jsonl"),
    ]
    output = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
    result = next(json.loads(line) for line in output.stdout.splitlines() if line.startswith("{"))
    return workload.named(result["speed_pp"], result["speed_tg"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=report.MODEL)
    parser.add_argument("--quant", default="q8", choices=PEER_QUANTS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", action="append", metavar="NAME")
    options = parser.parse_args()

    model = furca.load(options.model, quant=options.quant)
    gguf = llama_cpp.gguf(find_model(options.model).folder, model.name, PEER_QUANTS[options.quant])
    model.start([1, 2], max_tokens=2).run()
    ours: dict[str, list[float]] = defaultdict(list)
    peer: dict[tuple[str, str], list[float]] = defaultdict(list)
    for workload in WORKLOADS:
        if options.only and not set(options.only) & set(workload.named(0, 0)):
            continue
        for _ in range(options.rounds):
            # Furca runs between the peer's two settings, so that it is next to both in time.
            for flash in ("on", "off"):
                rates = peer_rates(gguf, model.details["threads"], workload, flash)
                for name, rate in rates.items():
                    peer[name, flash].append(rate)
                if flash == "on":
                    for name, rate in workload.measure(model).items():
                        ours[name].append(rate)

    rows, missed = [], False
    for name, rates_measured in ours.items():
        flash = max(("on", "off"), key=lambda setting: statistics.median(peer[name, setting]))
        ratios = [a / b for a, b in zip(rates_measured, peer[name, flash], strict=True)]
        target = targets(options.quant, report.kernels(model)).get(name)
        met = target is None or statistics.median(ratios) >= target
        missed |= not met
        rows.append(
            (
                name,
                report.spread(rates_measured, ".1f"),
                f"{report.spread(peer[name, flash], '.1f')}, flash attention {flash}",
                report.spread(ratios),
                f"{target}x {report.verdict(met)}" if target else "",
            )
        )
    print(f"{report.machine(model)}, {options.quant}, {options.rounds} rounds\n")
    report.table(("Tokens per second", "Furca", "llama.cpp", "Ratio", "Target"), rows)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
