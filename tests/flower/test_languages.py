import re
import shutil
from io import BytesIO
from pathlib import Path
from string import Formatter

import pytest
from babel.messages import pofile
from babel.messages.extract import extract

from celery_tempus.flower import languages
from celery_tempus.schedules import Cron
from tests.flower.site import ok
from tests.support.driver import START

CONSOLE = languages.CATALOGUES.parent
TURKISH = {"Accept-Language": "tr-TR,tr;q=0.9,en;q=0.8"}


def messages_in_the_source():
    sources = [
        path.read_text("utf-8") for path in [*CONSOLE.glob("*.py"), *CONSOLE.parent.glob("admin/*.py")]
    ]
    for path in CONSOLE.glob("templates/*.html"):
        tags = re.findall(r"\{\{(.*?)\}\}(?!\})|\{%(.*?)%\}", path.read_text("utf-8"), re.S)
        sources.append("\n".join((expression or statement).strip() for expression, statement in tags))
    return {message for code in sources for _, message, *_ in extract("python", BytesIO(code.encode()))}


def placeholders(text):
    return {name for _, name, _, _ in Formatter().parse(text) if name is not None}


def language_of(response):
    return re.search(r'<html lang="(.*?)"', response.text)[1]


@pytest.mark.parametrize("path", sorted(languages.CATALOGUES.glob("*.po")), ids=lambda path: Path(path).stem)
def test_a_catalogue_has_every_message_and_no_other(path):
    with path.open("rb") as file:
        catalogue = pofile.read_po(file, abort_invalid=True)
    messages = [message for message in catalogue if message.id]
    assert {message.id for message in messages} == messages_in_the_source()
    for message in messages:
        english, forms = message.id, [message.string]
        if message.pluralizable:
            english, forms = message.id[1], message.string
            # The form for one may leave the number out, as English does.
            assert placeholders(forms[0]) | {"n"} == placeholders(english) | {"n"}, english
        assert all(forms), english
        assert not message.fuzzy, english
        for form in forms[1:] or forms:
            assert placeholders(form) == placeholders(english), english


def test_the_browser_chooses_and_the_link_overrides_it(site):
    for accepted, code in {
        "": "en",
        "tr": "tr",
        "xx, TR-tr;q=0.8": "tr",
        "en-GB,tr;q=0.5": "en",
        "*": "en",
    }.items():
        assert language_of(site.pages.get("jobs", headers={"Accept-Language": accepted})) == code
    assert language_of(site.pages.get("jobs?lang=../tr")) == "en"
    assert language_of(site.pages.get("jobs?lang=tr")) == "tr"
    assert language_of(site.pages.get("runs/none")) == "tr"
    site.pages.get("jobs?lang=en")
    assert language_of(site.pages.get("runs", headers=TURKISH)) == "en"


def test_dates_and_schedules_are_turkish_in_pages_and_english_in_the_api(site):
    site.driver.save("pay", schedule=["30 9 * * mon", {"every": "2h"}])
    page = site.page("/jobs/pay", lang="tr")
    for words in ("Pazartesi", "2 saatte bir", "1 Oca 2030"):
        assert words in page
    job = ok(site.pages.get("api/v1/jobs/pay", headers=TURKISH))
    assert job["schedule_in_words"] == "At 09:30, only on Monday; Every 2 hours"
    assert "It has not run yet." in job["why"]
    assert "There is no job" in ok(site.pages.get("api/v1/jobs/none", headers=TURKISH), 404)["error"]


@pytest.mark.parametrize(
    ("code", "header", "accepted", "date", "monday"),
    [
        ("de", "de_DE", "de-AT", "01.01.2030", "Montag"),
        ("fr", "fr", "fr", "janv.", "lundi"),
        ("pt_BR", "pt_BR", "pt-BR", "de jan.", "segunda-feira"),
    ],
)
def test_another_language_is_one_file(tmp_path, monkeypatch, cleanup, code, header, accepted, date, monday):
    catalogue = Path(shutil.copy(languages.CATALOGUES / "tr.po", tmp_path / f"{code}.po"))
    text = catalogue.read_text("utf-8").replace("tr_TR", header).replace("Geri dön", "translated")
    catalogue.write_text(text, "utf-8")
    monkeypatch.setattr(languages, "CATALOGUES", tmp_path)
    languages.languages.cache_clear()
    cleanup.callback(languages.languages.cache_clear)

    language = languages.choose(None, f"{accepted},en;q=0.5")
    assert language.gettext("Go back") == "translated"
    assert date in language.time(START, "UTC")
    assert monday in language.wording.schedules([Cron("0 9 * * mon")])
