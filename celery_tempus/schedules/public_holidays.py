"""The holidays of countries and markets, from the `holidays` package."""

from collections.abc import Mapping
from datetime import date
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib import import_module
from typing import Any


def _package(module: str = "holidays") -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ValueError("a country or market needs holidays: pip install holidays") from None


@cache
def _codes(kind: str) -> tuple[set[str], dict[str, str]]:
    """Return the codes of the countries or markets, and the code for each spelling of their names."""
    registry = _package("holidays.registry")
    entries = (registry.COUNTRIES if kind == "country" else registry.FINANCIAL).values()
    codes = {code for entry in entries for code in entry if code.isupper()}
    return codes, {**{entry[0].upper(): entry[1] for entry in entries}, **{code: code for code in codes}}


def known_code(kind: str, given: object) -> str:
    """Return the code of a "country" or a "market". Raises ValueError, with the nearest known one."""
    if not isinstance(given, str):
        raise ValueError(
            f"a {kind} is a code such as {'US' if kind == 'country' else 'NYSE'!r}, not {given!r:.80}"
        )
    (codes, spellings), other = _codes(kind), "market" if kind == "country" else "country"
    if given.upper() in codes:
        return given.upper()
    if given.upper() in _codes(other)[0]:
        raise ValueError(f"unknown {kind} {given!r}; {given.upper()!r} is a {other}, so give it as `{other}`")
    raise ValueError(f"unknown {kind} {given!r:.80}; did you mean {_nearest(given, spellings)!r}?")


def known_subdivision(country: str, given: object) -> str:
    """Return the code of a country's state or region. Raises ValueError, with what it may be."""
    spellings = _subdivisions(country)
    if not spellings:
        raise ValueError(f"no subdivision of {country} has holidays of its own")
    if str(given).upper() not in spellings:
        # A far guess would be another region, whose holidays are wrong without anyone noticing.
        close = get_close_matches(str(given)[:80].upper(), spellings, n=1, cutoff=0.8)
        codes = ", ".join(sorted(set(spellings.values())))
        hint = f"did you mean {spellings[close[0]]!r}?" if close else f"it has {codes}"
        raise ValueError(f"unknown subdivision {given!r:.80} of {country}; {hint}")
    return spellings[str(given).upper()]


@cache
def _subdivisions(country: str) -> dict[str, str]:
    found = _package().country_holidays(country)
    names = {**found.subdivisions_aliases, **{code: code for code in found.subdivisions}}
    return {name.upper(): code for name, code in names.items()}


def _nearest(given: str, spellings: Mapping[str, str]) -> str:
    return spellings[get_close_matches(given[:80].upper().replace(" ", ""), spellings, n=1, cutoff=0)[0]]


@lru_cache(maxsize=2048)
def holidays_of(
    country: str | None, subdivision: str | None, market: str | None, year: int, locale: str = "en_US"
) -> dict[date, str]:
    """Return a year's holidays with their names, in English where the package lacks the language."""
    found: dict[date, str] = {}
    for kind, code, part in (("financial", market, None), ("country", country, subdivision)):
        if code:
            load = getattr(_package(), f"{kind}_holidays")
            known = load(code).supported_languages
            language = next((each for each in (locale, locale[:2]) if each in known), "en_US")
            found.update(load(code, subdiv=part, years=year, language=language))
    return found
