// After a dialog's save has met someone else's: keeps what was typed, shows what they changed, and allows another.
"use strict";

document.getElementById("tempus").addEventListener("tempus-conflict", async ({ target: form }) => {
  const dialog = form.closest("dialog[data-changed]");
  const page = dialog && (await tempusLive.fetchPage().catch(() => null));
  const fresh = page?.getElementById(dialog.id)?.querySelector("form");
  if (!fresh || fresh.dataset.post === form.dataset.post) return; // it is deleted, or its name was taken

  for (const field of form.querySelectorAll("input[name]")) {
    const theirs = fresh.elements[field.name].defaultValue;
    if (theirs === field.defaultValue) continue;
    const typed = field.value === field.defaultValue ? theirs : field.value;
    Object.assign(field, { defaultValue: theirs, value: typed });
    const note = Object.assign(document.createElement("small"), { className: "field-error" });
    note.textContent = dialog.dataset.changed.replace("{value}", () => theirs || "–");
    field.after(note);
  }
  form.dataset.post = fresh.dataset.post; // it holds the version
  form.querySelector(".form-error").append(` ${dialog.dataset.saveAgain}`);
});
