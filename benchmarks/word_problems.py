"""The probe against plain batches on a sample of a file of long prompts, such as GSM8K's test.jsonl or SVAMP.json."""

import argparse
from pathlib import Path

from benchmarks import work
from benchmarks.probe import probe
from focality.tasks.problem import Format, as_problems
from focality.tasks.prompt_files import read_prompts
from focality.tasks.sampling import seeded_sample


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.word_problems", description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=work.DISTILGPT2)
    parser.add_argument("--sample", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    problems = read_prompts(arguments.file).problems
    print(f"{sum(not problem.obstacle for problem in problems):,} of {len(problems):,} prompts can be probed")
    sample = as_problems(seeded_sample(problems, arguments.sample, arguments.seed), Format(players=12))
    sample = [problem for problem in sample if not problem.obstacle]
    print("players:", *(problem.players for problem in sample))
    results = probe(arguments.model, lambda: sample, with_cache_peer=False)
    print(*(f"  {key}: {value}" for key, value in results.items()), sep="\n")


main()
