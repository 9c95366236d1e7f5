"""Every text of every page can be read, in Flower's light theme and in its dark one."""

from pathlib import Path

from celery_tempus.flower import labels
from celery_tempus.flower.pages import PAGES

MEASURE = Path(__file__).with_name("contrast.js").read_text()
# Each state and kind of button on each background, since no store shows them all at once.
SAMPLES = "".join(
    [
        *(f'<span class="state state-{name}">a</span>' for name in labels.SIGNS),
        *(f'<span class="strip"><i class="state-{name}">a</i></span>' for name in labels.SIGNS),
        *(f'<a href="#" class="{name}">a</a>' for name in ("good", "warn", "bad", "muted", "chip", "id")),
        *(f'<button class="btn btn-{kind}">a</button>' for kind in ("primary", "danger")),
        *(
            f'<button class="btn btn-outline-{kind}">a</button>'
            for kind in ("primary", "secondary", "danger")
        ),
    ]
)
SHOW_ALL = """(samples) => {
  document.querySelectorAll("#tempus :is(details, dialog)").forEach((each) => (each.open = true));
  document.querySelectorAll("#tempus [hidden]").forEach((each) => (each.hidden = false));
  const backgrounds = ["none", "var(--flower-surface)", "var(--flower-surface-subtle)"];
  const html = backgrounds.map((background) => `<div style="background: ${background}">${samples}</div>`);
  document.getElementById("tempus").insertAdjacentHTML("beforeend", html.join(""));
}"""
SET_THEME = """(theme) => {
  document.documentElement.dataset.bsTheme = theme;
  document.getAnimations().forEach((transition) => transition.finish());
}"""


def test_every_text_has_a_contrast_of_at_least_4_5_to_1(site, page):
    site.post("projects", {"name": "billing", "concurrency": 1})
    site.post("keys/{id}/rotate".format(**site.post("keys", {"project": "billing"})))
    site.driver.save("next")
    site.driver.save("pay", schedule="0 * * * *", then=["next"], tags=["money"], kwargs={"card": 1})
    site.run("pay", {"paid": 1})
    failed = site.run("pay", ValueError("no"))
    site.post("jobs/next/pause", {"reason": "later"})
    page.add_init_script("sessionStorage.tempusLive = false")
    faults = set()
    places = {"runs/(.+)": f"runs/{failed}", "dlq/(replay|discard)": "dlq/discard"}
    for pattern in PAGES.keys() - {"preview", "backfill/(.+)"}:  # those are parts of forms
        place = places.get(pattern) or pattern.replace("(.+)", "pay")
        assert page.goto(place).ok, place
        page.evaluate(SHOW_ALL, SAMPLES)
        for theme in ("light", "dark"):
            page.evaluate(SET_THEME, theme)
            measured = page.evaluate(MEASURE)
            assert measured["count"] > 3 * SAMPLES.count(">a<"), place
            faults |= {f"{theme}: {fault}" for fault in measured["faults"]}
    assert not faults, "\n".join(sorted(faults))
