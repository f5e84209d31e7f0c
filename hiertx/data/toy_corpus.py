"""A toy multi-way corpus, composed from the Unicode CLDR data that Babel installs."""

import datetime
import random
from collections.abc import Callable, Sequence

from babel import Locale, dates, lists, numbers, units
from etils import epath

PIVOT = "en"
LANGUAGES = ("de", "nl", "sv", "pl", "cs", "ru", "tr", "az", "kk")

_PLACES = "AR AT BE BR CA CH CN CZ DE DK EG ES FI FR GR HU IE IN IT JP KZ MX NL NO PL PT RU SE TR UA"
_CURRENCIES = "CHF CNY DKK EUR GBP INR JPY RUB TRY USD"
_DURATIONS = "second minute hour day week month year"
_QUANTITIES = "length-meter length-kilometer length-mile mass-gram mass-kilogram volume-liter area-hectare"

# Says one thing in whichever language it is given.
Phrase = Callable[[str], str]


def _phrase(rng: random.Random) -> Phrase:
    count = rng.randint(1, 12)
    day = datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(3 * 365))
    places = rng.sample(_PLACES.split(), rng.choice([1, 2, 2, 3]))
    currency, duration, quantity = (rng.choice(each.split()) for each in (_CURRENCIES, _DURATIONS, _QUANTITIES))
    offset = rng.choice([-1, 1]) * datetime.timedelta(**{rng.choice(["minutes", "hours", "days"]): count})
    phrases: list[Phrase] = [
        lambda code: dates.format_date(day, "long", code),
        lambda code: dates.format_timedelta(offset, threshold=2, add_direction=True, locale=code),
        lambda code: units.format_unit(count, f"duration-{duration}", locale=code),
        lambda code: units.format_unit(count, quantity, locale=code),
        lambda code: f"{count} {numbers.get_currency_name(currency, count, code)}",
        lambda code: lists.format_list([Locale.parse(code).territories[place] for place in places], locale=code),
    ]
    return rng.choice(phrases)


def compose(rows: int, languages: Sequence[str]) -> dict[str, list[str]]:
    """Rows of one or two phrases. No two rows are the same in English."""
    rng = random.Random(0)
    chosen: dict[str, list[Phrase]] = {}
    while len(chosen) < rows:
        phrases = [_phrase(rng) for _ in range(rng.randint(1, 2))]
        chosen.setdefault("; ".join(phrase(PIVOT) for phrase in phrases), phrases)
    shuffled = rng.sample(list(chosen.values()), rows)
    return {code: ["; ".join(phrase(code) for phrase in row) for row in shuffled] for code in languages}


def write_corpus(folder: epath.Path, sizes: dict[str, int], languages: Sequence[str] = (PIVOT, *LANGUAGES)) -> None:
    """`sizes` gives the rows of each split."""
    folder.mkdir(parents=True, exist_ok=True)
    for code, lines in compose(sum(sizes.values()), languages).items():
        for split, size in sizes.items():
            (folder / f"{split}.{code}").write_bytes("".join(f"{line}\n" for line in lines[:size]).encode())
            del lines[:size]
