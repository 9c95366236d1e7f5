"""The console's languages. Each is one gettext catalogue in `locale`, read as it is."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from functools import cache
from gettext import GNUTranslations, NullTranslations
from io import BytesIO
from pathlib import Path

from babel import Locale, dates, numbers, units
from babel.core import get_global, parse_locale
from babel.messages import mofile, pofile

from celery_tempus.admin.wording import Wording, in_zone

CATALOGUES = Path(__file__).parent / "locale"


class Language:
    """Translates text, and formats numbers and times, for the templates."""

    def __init__(self, code: str, locale: Locale, translations: NullTranslations) -> None:
        self.code = code
        self.name = (locale.get_language_name() or code).capitalize()
        self.wording = Wording(_with_territory(locale), translations, self.time)
        self.gettext, self.ngettext = translations.gettext, translations.ngettext
        self._locale = locale

    def number(self, value: float) -> str:
        return numbers.format_decimal(value, locale=self._locale)

    def clock(self, moment: datetime, zone: str, seconds: bool = False) -> str:
        return f"{in_zone(moment, zone):%H:%M:%S}"[: 8 if seconds else 5]

    def time(self, moment: datetime, zone: str) -> str:
        local = in_zone(moment, zone)
        return f"{dates.format_date(local.date(), 'medium', self._locale)} {local:%H:%M:%S %Z}"

    def brief_time(self, moment: datetime, zone: str) -> str:
        """Format a time with its day, unless that is today, and its year, unless that is this one."""
        day, clock = in_zone(moment, zone).date(), self.clock(moment, zone, seconds=True)
        today = in_zone(datetime.now(timezone.utc), zone).date()
        if day == today:
            return clock
        skeleton = "MMMd" if day.year == today.year else "yMMMd"
        return f"{dates.format_skeleton(skeleton, day, locale=self._locale)} {clock}"

    def field_time(self, moment: datetime, zone: str) -> str:
        """Format a time for a datetime-local field, which drops a value that has an offset."""
        local = in_zone(moment, zone) if moment.tzinfo else moment
        return local.replace(tzinfo=None).isoformat(timespec="minutes")

    def relative(self, moment: datetime) -> str:
        difference = moment - datetime.now(timezone.utc)
        if abs(difference) < timedelta(seconds=1):
            return self.gettext("now")
        return dates.format_timedelta(
            difference, threshold=1.5, add_direction=True, format="short", locale=self._locale
        )

    def duration(self, seconds: float) -> str:
        seconds = max(seconds, 0)
        sizes = (("hour", 3600, 7200), ("minute", 60, 120), ("second", 1, 1), ("millisecond", 0.001, 0))
        unit, size = next((unit, size) for unit, size, least in sizes if seconds >= least)
        amount = round(seconds / size, 0 if size < 1 else 1)
        return units.format_unit(amount, f"duration-{unit}", "short", locale=self._locale)


def _with_territory(locale: Locale) -> str:
    """Return a code such as fr_FR, which is the only form that cron_descriptor knows."""
    likely = parse_locale(get_global("likely_subtags").get(locale.language, locale.language))
    return f"{locale.language}_{locale.territory or likely[1]}"


@cache
def languages() -> dict[str, Language]:
    found = {"en": Language("en", Locale("en", "US"), NullTranslations())}
    for path in sorted(CATALOGUES.glob("*.po")):
        with path.open("rb") as file:
            catalogue = pofile.read_po(file)
        compiled = BytesIO()
        mofile.write_mo(compiled, catalogue)
        compiled.seek(0)
        found[path.stem] = Language(
            path.stem, catalogue.locale or Locale.parse(path.stem), GNUTranslations(compiled)
        )
    return found


def choose(chosen: str | None, accepted: str) -> Language:
    """Pick the language chosen in the console, or else the first known one of Accept-Language."""
    known = {code.lower(): language for code, language in languages().items()}
    for item in [chosen or "", *accepted.split(",")]:
        tag = item.partition(";")[0].strip().lower().replace("-", "_")
        if language := known.get(tag) or known.get(tag.partition("_")[0]):
            return language
    return known["en"]
