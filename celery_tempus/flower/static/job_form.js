// The form that adds or edits a job. It sends only the fields that were edited, so the others stay as stored.
"use strict";

(() => {
  const form = document.getElementById("job-form");
  const { parse, post, showErrors } = tempusForms;
  const all = (selector, within = form) => [...within.querySelectorAll(selector)];
  const boxOf = (path) => form.querySelector(`[data-path="${path}"]`);
  const kindIn = (place) => place.elements.kind.value;
  const isNew = !form.dataset.version;

  // ---- From controls to values. Null is a field that is not set.

  function inProject(name) {
    const project = form.elements.project?.value ?? form.dataset.project;
    return project && name && !name.includes("/") ? `${project}/${name}` : name;
  }

  function schedule(text) {
    const [, kind, rest] = text.match(/^(every|at)\s+(.*)$/i) ?? [];
    return kind ? { [kind.toLowerCase()]: rest } : /^[[{]/.test(text) ? parse(text) : text;
  }

  const list = (text) => text.split(/\s*,\s*/).filter(Boolean);
  const FROM_TEXT = {
    schedule,
    list,
    durations: list,
    json: parse,
    number: (text) => (/^-?\d+(\.\d+)?$/.test(text) ? Number(text) : text), // the server says what is wrong with it
    verbatim: (_, whole) => whole,
    body: (text, whole) => (/^[[{"]/.test(text) ? parse(text) : whole),
  };

  function rows(fieldset) {
    const cells = (row) => all("[data-column]", row).map((control) => [control.dataset.column, valueOf(control)]);
    const filled = all(".field-row", fieldset).map((row) => cells(row).filter(([, value]) => value !== null));
    return filled.filter((row) => row.length).map(Object.fromEntries);
  }

  const header = ({ name = "", value = "", env }) => [name, env ? { env, ...(value && { prefix: value }) } : value];
  const named = (row) => ({ ...row, job: inProject(row.job), name: inProject(row.name) });
  const FROM_CONTROL = {
    switch: (box) => (box.checked ? {} : null),
    flag: (box) => (box.checked === "isDefault" in box.dataset ? null : box.checked),
    choices: (fieldset) => all(":checked", fieldset).map((box) => box.value),
    rows: (fieldset) => rows(fieldset).map(named),
    headers: (fieldset) => (rows(fieldset).length ? Object.fromEntries(rows(fieldset).map(header)) : null),
  };

  function valueOf(control) {
    const { kind } = control.dataset;
    if (kind in FROM_CONTROL) return FROM_CONTROL[kind](control);
    const text = control.value.trim();
    try {
      return text ? (FROM_TEXT[kind] ?? String)(text, control.value) : null;
    } catch {
      throw { fields: { [control.name]: document.getElementById("tempus").dataset.notJson } };
    }
  }

  // ---- What was edited

  function typedIn(box) {
    const shown = (control) => {
      if (control.type === "checkbox") return control.checked ? control.labels[0].textContent : "";
      return control.selectedOptions?.[0].text ?? control.value;
    };
    return all("input, select, textarea", box).map(shown);
  }

  const snapshot = (box) => JSON.stringify(typedIn(box));
  const stored = new Map(all("[data-path]").map((box) => [box.dataset.path, snapshot(box)]));
  let storedKind = kindIn(form);
  const isEdited = (box) => snapshot(box) !== stored.get(box.dataset.path);

  function changes() {
    const kind = kindIn(form);
    const isOtherKind = isNew || kind !== storedKind;
    const found = isOtherKind && !isNew ? { args: null, kwargs: null } : {};
    if (isOtherKind && kind === "http") found.http = {};
    for (const box of all("[data-path]").filter((box) => !box.closest("[hidden]"))) {
      const { path } = box.dataset;
      if (isEdited(box) || (isOtherKind && box.closest("[data-of-kind]"))) found[path] = valueOf(form.elements[path]);
    }
    if (found[kind] === null) throw { fields: { [kind]: form.dataset.required } };
    return found;
  }

  function nested(values) {
    const job = {};
    for (const [path, value] of Object.entries(values).filter(([, value]) => value !== null)) {
      const [field, part] = path.split(".");
      job[field] = part ? { ...job[field], [part]: value } : value;
    }
    return job;
  }

  // ---- What is shown

  function note(box, text, kind) {
    box.querySelector(`.${kind}`)?.remove();
    if (text) box.append(Object.assign(document.createElement("small"), { className: `warn ${kind}`, textContent: text }));
  }

  function showWhatApplies() {
    for (const part of all("[data-of-kind]")) part.hidden = part.dataset.ofKind !== kindIn(form);
    for (const { name, checked } of all("[data-kind=switch]")) {
      for (const box of all(`[data-path^="${name}."]`)) box.hidden = !checked;
    }
  }

  function checkTask() {
    const [task, known] = [form.elements.task.value.trim(), all("#tasks option").map((option) => option.value)];
    note(boxOf("task"), task && known.length && !known.includes(task) && form.dataset.unknownTask, "unknown");
  }

  function preview() {
    let query = null;
    try {
      const paths = ["schedule", "timezone", "starts_at", "ends_at", "max_runs"];
      paths.push(...all("[data-path^=calendar]:not([hidden])").map((box) => box.dataset.path));
      const timing = nested(Object.fromEntries(paths.map((path) => [path, valueOf(form.elements[path])])));
      query = Object.entries({ schedule: [], ...timing, paused: form.elements.paused.checked, job: isNew ? "" : form.elements.name.value });
      query = query.map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]);
    } catch {
      // Half-typed JSON has no preview.
    }
    tempusPreview.show(document.getElementById("preview"), form.dataset.preview, query);
  }

  // The API blames a whole field, such as `retry`, and its message names the part.
  function showProblem({ error = "", fields = {} }) {
    const placed = Object.entries(fields).map(([field, message]) => {
      const isNamed = (path) => [`${path}:`, `${path.replace(".", ": ")}:`].some((text) => error.includes(text));
      const parts = all(`[data-path^="${CSS.escape(field)}."]`).map((box) => box.dataset.path);
      const path = parts.find(isNamed) ?? field;
      return [form.elements[path]?.closest("[hidden]") ? "" : path, message];
    });
    for (const [path] of placed) form.elements[path]?.closest("details")?.setAttribute("open", "");
    showErrors(form, { error, fields: Object.fromEntries(placed) });
  }

  // Brings in someone else's edit, and keeps what was typed here. Resolves to whether there was one.
  async function takeInTheirs() {
    const page = await tempusLive.fetchPage().catch(() => null);
    const theirs = page?.getElementById("job-form");
    if (!theirs || theirs.dataset.version === form.dataset.version) return false;
    const isKindKept = kindIn(form) !== storedKind || all("[data-of-kind]:not([hidden]) [data-path]").some(isEdited);
    storedKind = kindIn(theirs);
    if (!isKindKept) form.elements.kind.value = storedKind;
    for (const fresh of all("[data-path]", theirs)) {
      const { path } = fresh.dataset;
      const [box, theirText] = [boxOf(path), snapshot(fresh)];
      if (theirText === stored.get(path)) continue;
      const value = typedIn(fresh).filter(Boolean).join(", ");
      const isMine = isEdited(box) || (kindIn(form) !== storedKind && box.closest("[data-of-kind]"));
      if (!isMine) box.replaceWith(fresh);
      note(boxOf(path), isMine ? form.dataset.both.replace("{value}", () => value) : form.dataset.theirs, "theirs");
      boxOf(path).closest("details")?.setAttribute("open", "");
      stored.set(path, theirText);
    }
    form.dataset.version = theirs.dataset.version;
    showWhatApplies();
    preview();
    form.querySelector(".theirs")?.scrollIntoView({ block: "center" });
    return true;
  }

  async function save() {
    const { save: path, version, jobs } = form.dataset;
    const saved = isNew
      ? await post(path, { ...nested(changes()), name: inProject(form.elements.name.value.trim()) })
      : await post(`${path}?version=${version}`, { changes: changes() });
    location.assign(jobs + encodeURIComponent(saved.name));
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    await save().catch(async (problem) => {
      showProblem(problem.status === 409 && !isNew && (await takeInTheirs()) ? { error: form.dataset.changed } : problem);
    });
    form.ariaBusy = null;
  });

  form.addEventListener("click", ({ target }) => {
    if ("remove" in target.dataset) {
      target.closest("fieldset").querySelector("[data-add]").focus();
      target.closest(".field-row").remove();
    } else if ("add" in target.dataset) {
      const template = target.previousElementSibling;
      template.before(template.content.cloneNode(true));
      template.previousElementSibling.querySelector("input").focus();
    }
  });

  form.addEventListener("input", ({ target }) => {
    showWhatApplies();
    if (target.closest("#section-bounds, #section-calendar, [data-path=schedule], [data-path=timezone]")) preview();
    if (target.name === "task") note(boxOf("task"), "", "unknown");
  });
  form.addEventListener("focusout", ({ target }) => target.name === "task" && checkTask());

  showWhatApplies();
  checkTask();
  preview();
})();
