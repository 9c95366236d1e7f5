// Sends forms marked data-post to the API as JSON, and shows what it answers.
//
// On a form or its button:
//   data-body     JSON that the fields are laid over
//   data-confirm  a question that names the object; data-detail says what will follow; data-danger makes it red
//   data-try-first  a question that is asked if a dry run answers with notes, which it then shows
//   data-changes-only  leaves out the fields that still have their first value
//   data-done     what to say afterwards; data-then is a page to go to instead
// On a field, data-empty is the text that counts when it is left empty. Without it, an empty field is not sent.
//
// A form fires tempus-done, with the answer as its detail, or tempus-conflict after a 409.
//
// A button's data-open names a <dialog> anywhere in the page's template. It is fetched anew each time that it
// opens, so a script must listen for a dialog's events on #tempus, not on the dialog. With data-from, it is
// fetched from that other page.
"use strict";

const tempusForms = (() => {
  const root = document.getElementById("tempus");
  const outcome = document.getElementById("outcome");

  // Numbers keep their digits: JavaScript would round a 64-bit id.
  const parse = (text) =>
    JSON.parse(text, (_, value, context) =>
      typeof value === "number" && context ? JSON.rawJSON(context.source) : value,
    );

  const READERS = { json: parse, list: (text) => text.split(/\s*,\s*/).filter(Boolean) };

  function read(form) {
    const body = JSON.parse(form.dataset.body ?? "{}");
    for (const field of [...form.elements].filter((element) => element.name)) {
      if ("changesOnly" in form.dataset && field.value === field.defaultValue) continue;
      const text = field.value.trim() || (field.dataset.empty ?? "");
      if (field.type === "checkbox" && Array.isArray(body[field.name])) {
        if (field.checked) body[field.name].push(field.value);
      } else if (field.type === "checkbox") {
        body[field.name] = field.checked;
      } else if (text || field.dataset.kind === "list") {
        try {
          body[field.name] = (READERS[field.dataset.kind] ?? String)(text);
        } catch {
          throw { fields: { [field.name]: root.dataset.notJson } };
        }
      }
    }
    return body;
  }

  function tell(text, isBad) {
    outcome.textContent = text;
    outcome.className = `notice ${isBad ? "notice-bad" : "notice-good"}`;
    outcome.hidden = !text;
  }

  function showErrors(form, { error, fields = {} }) {
    form.querySelectorAll(".field-error").forEach((note) => note.remove());
    form.querySelectorAll("[aria-invalid]").forEach((field) => field.removeAttribute("aria-invalid"));
    let isPlaced = Object.keys(fields).length > 0;
    for (const [name, message] of Object.entries(fields)) {
      const field = name && form.elements[name];
      if (!field?.after) {
        isPlaced = false;
        continue;
      }
      const note = Object.assign(document.createElement("small"), { className: "field-error", role: "alert" });
      note.textContent = message;
      field.setAttribute("aria-invalid", "true");
      (field.closest("label.check") ?? field).after(note); // not between a checkbox and its words
    }
    form.querySelector("[aria-invalid]")?.focus();
    const general = form.querySelector(".form-error");
    if (general) Object.assign(general, { textContent: error ?? "", hidden: isPlaced || !error });
    else if (error) tell(error, true);
  }

  async function open(id, from) {
    const page = await tempusLive.fetchPage(from).catch((reason) => tell(reason, true));
    if (!page || document.querySelector("dialog[open]")) return;
    const dialog = page.getElementById(id);
    if (!dialog) {
      tell(root.dataset.gone, true);
      return tempusLive.refresh(true);
    }
    document.getElementById(id)?.remove();
    root.append(dialog);
    dialog.addEventListener("close", () => dialog.remove());
    dialog.showModal();
  }

  function confirmed(question, detail, action, isDangerous) {
    const dialog = document.getElementById("confirm");
    const yes = dialog.querySelector("[value=yes]");
    dialog.querySelector("h2").textContent = question;
    Object.assign(dialog.querySelector("p"), { textContent: detail ?? "", hidden: !detail });
    Object.assign(yes, { textContent: action, className: `btn ${isDangerous ? "btn-danger" : "btn-primary"}` });
    dialog.returnValue = "";
    dialog.showModal();
    return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
  }

  async function post(path, body) {
    const token = document.cookie.match(/(?:^|; )_xsrf=([^;]*)/)?.[1] ?? "";
    const headers = { "Content-Type": "application/json", "X-XSRFToken": token };
    let response, answer;
    try {
      response = await fetch(location.origin + path, { method: "POST", headers, body: JSON.stringify(body) });
      answer = await response.json();
    } catch {
      throw { error: root.dataset.unreachable };
    }
    if (!response.ok) throw { ...answer, status: response.status };
    return answer;
  }

  async function submit(form, button) {
    const options = { ...form.dataset, ...button?.dataset };
    const body = read(form);
    const question = form.id === "selection" ? options.confirm?.replace("{n}", body.ids.length) : options.confirm;
    if (question && !(await confirmed(question, options.detail, button.textContent, "danger" in options))) return;
    const { notes = [] } = options.tryFirst ? await post(`${options.post}&dry_run=true`, body) : {};
    if (notes.length && !(await confirmed(options.tryFirst, notes.join("\n\n"), button.textContent, true))) return;
    const answer = await post(options.post, body);
    form.dispatchEvent(new CustomEvent("tempus-done", { bubbles: true, detail: answer }));
    const made = answer.ids ?? Object.values(answer.done ?? {});
    const refused = Object.values(answer.refused ?? {});
    if (options.then && !refused.length) {
      const name = options.then.endsWith("/") ? encodeURIComponent(answer.name ?? made[0]) : "";
      location.assign(options.then + name);
      return;
    }
    showErrors(form, {});
    form.closest("dialog")?.close();
    const done = (options.done ?? "").replace("{n}", made.length);
    tell([done, ...(answer.notes ?? []), ...refused.slice(0, 3)].join(" ").trim(), refused.length > 0);
    await tempusLive.refresh(true);
  }

  root.addEventListener("submit", async (event) => {
    const form = event.target;
    if (!form.dataset.post) return;
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    await submit(form, event.submitter).catch((problem) => {
      showErrors(form, problem);
      if (problem.status === 409) form.dispatchEvent(new Event("tempus-conflict", { bubbles: true }));
    });
    form.ariaBusy = null;
  });

  root.addEventListener("click", ({ target }) => {
    if (target.dataset.open) open(target.dataset.open, target.dataset.from);
    if ("close" in target.dataset) target.closest("dialog").close();
  });

  root.addEventListener("change", ({ target }) => {
    const boxes = [...root.querySelectorAll("input[form=selection]")];
    if ("selectAll" in target.dataset) boxes.forEach((box) => (box.checked = target.checked));
    for (const button of root.querySelectorAll("#selection button")) button.disabled = !boxes.some((box) => box.checked);
  });

  return { parse, post, showErrors };
})();
