"""Prints the total of a file of claims, and the claims that are over their limits."""

import json
import sys
from decimal import Decimal
from pathlib import Path

LIMITS = {"meal": Decimal("40.00"), "hotel": Decimal("150.00")}


def main(path: str) -> None:
    claims = json.loads(Path(path).read_text("utf-8"), parse_float=Decimal)
    print(f"The {len(claims)} claims total {sum(each['amount'] for each in claims)} euros.")
    for each in claims:
        if each["amount"] > (limit := LIMITS.get(each["kind"], each["amount"])):
            print(f"{each['name']}'s {each['kind']} of {each['amount']} euros is over the limit of {limit}.")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "march.json")
