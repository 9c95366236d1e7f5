// Shows what a form would do while it is being typed: a schedule's next instants, or a backfill's count.
"use strict";

const tempusPreview = (() => {
  let latest = 0;

  // Resolves to false if a later call has overtaken this one. Without a query, the output is emptied.
  async function show(output, path, query) {
    const turn = ++latest;
    await new Promise((resolve) => setTimeout(resolve, 200));
    if (turn !== latest) return false;
    const response = query && (await fetch(`${location.origin}${path}?${new URLSearchParams(query)}`).catch(() => null));
    // A redirect leads to the login page.
    const html = response?.ok && !response.redirected ? await response.text() : null;
    if (turn !== latest) return false;
    if (html) output.innerHTML = html;
    else output.textContent = query ? output.dataset.failed : "";
    return true;
  }

  // A backfill can start only once its runs have been counted, and it sends that count with it.
  document.getElementById("tempus").addEventListener("input", async ({ target: { form } }) => {
    if (!form?.dataset.count) return;
    const [output, button] = ["output", "button:not([type])"].map((selector) => form.querySelector(selector));
    const [start, end] = [form.elements.start.value, form.elements.end.value];
    button.disabled = true;
    output.replaceChildren();
    if (await show(output, form.dataset.count, start && end && { start, end })) button.disabled = !form.elements.at_most;
  });

  return { show };
})();
