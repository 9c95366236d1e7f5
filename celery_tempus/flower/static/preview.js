// Shows a schedule in words, with its next instants, while it is being typed.
"use strict";

(() => {
  const form = document.getElementById("job-form");
  const output = document.getElementById("preview");
  const { schedule, timezone, others } = form.elements;
  let timer;
  let latest = 0;

  async function preview() {
    const turn = ++latest;
    let html = "";
    try {
      const parsed = tempusForms.schedule(schedule.value.trim());
      const { calendar } = JSON.parse(others.value.trim() || "{}");
      const query = new URLSearchParams({
        schedule: typeof parsed === "string" ? parsed : JSON.stringify(parsed),
        timezone: timezone.value.trim(),
        calendar: calendar ? JSON.stringify(calendar) : "",
      });
      const response = parsed && (await fetch(`${location.origin}${form.dataset.preview}?${query}`));
      html = response.ok ? await response.text() : "";
    } catch {
      // Half-typed JSON has no preview.
    }
    if (turn === latest) output.innerHTML = html;
  }

  for (const field of [schedule, timezone, others]) {
    field.addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(preview, 200);
    });
  }
  preview();
})();
