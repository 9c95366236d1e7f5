// Shows a new API key, once, with a button that copies it.
"use strict";

(() => {
  const dialog = document.getElementById("new-key");
  const [title, key, copy] = ["h2", "textarea", "[data-copy]"].map((part) => dialog.querySelector(part));

  document.getElementById("tempus").addEventListener("tempus-done", ({ target, detail }) => {
    if (!target.dataset.keyOf) return;
    title.textContent = title.dataset.text.replace("{project}", target.dataset.keyOf);
    key.value = detail.key;
    copy.textContent = copy.dataset.copy;
    dialog.showModal();
  });

  copy.addEventListener("click", () => {
    key.select();
    // navigator.clipboard exists only under HTTPS and on localhost.
    if (document.execCommand("copy")) copy.textContent = copy.dataset.copied;
  });

  dialog.addEventListener("close", () => (key.value = ""));
})();
