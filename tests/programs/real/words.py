"""Counts, sorts and serialises made-up words, as ordinary Python code does."""

import collections
import json
import random


def main() -> None:
    generator = random.Random(1)
    words = ["".join(generator.choices("abcdef", k=5)) for _ in range(30_000)]
    counts = collections.Counter(words)
    print(len(json.loads(json.dumps(sorted(counts.items())))))


if __name__ == "__main__":
    main()
