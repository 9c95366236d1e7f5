// Selects all rows, and previews a schedule while it is typed.
"use strict";

document.querySelector("[data-select-all]")?.addEventListener("change", ({ target }) => {
  for (const box of document.getElementsByName("_selected_action")) box.checked = target.checked;
});

const jobForm = document.querySelector("[data-preview]");
let latestPreview = 0;

// The fields among "Other fields" that decide the instants.
function timingIn(text) {
  try {
    const { calendar, starts_at = "", ends_at = "", max_runs = "" } = JSON.parse(text);
    return { calendar: JSON.stringify(calendar) ?? "", starts_at, ends_at, max_runs };
  } catch {
    return {}; // saving says what is wrong with it
  }
}

async function preview() {
  const mine = ++latestPreview;
  await new Promise((resolve) => setTimeout(resolve, 200));
  if (mine !== latestPreview) return;
  const { schedule, timezone, others } = jobForm.elements;
  const query = new URLSearchParams({ schedule: schedule.value, timezone: timezone.value, job: jobForm.dataset.job, ...timingIn(others.value) });
  const response = await fetch(`${jobForm.dataset.preview}?${query}`);
  const html = await response.text();
  // A redirect leads to the login page.
  if (mine === latestPreview && response.ok && !response.redirected) document.getElementById("preview").innerHTML = html;
}

if (jobForm) {
  for (const name of ["schedule", "timezone", "others"]) jobForm.elements[name].addEventListener("input", preview);
  if (jobForm.querySelector(".errornote")) preview();
}
