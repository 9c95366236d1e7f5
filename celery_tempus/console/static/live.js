// Refreshes the parts marked data-live, and leaves alone any that the reader is using.
"use strict";

const tempusLive = (() => {
  const EVERY_MS = 3000;
  const toggle = document.querySelector("#live-switch input");
  const lostContact = document.getElementById("lost-contact");
  const regions = () => [...document.querySelectorAll("[data-live]")];
  const FOCUSABLE = "a[href], button, input, summary, [tabindex]";
  const served = new Map();
  let isPointerDown = false;
  let latest = 0;

  function isInUse(region) {
    const selection = getSelection();
    return (
      isPointerDown ||
      document.querySelector("dialog[open]") ||
      region.querySelector("input:checked") ||
      (!selection.isCollapsed && selection.containsNode(region, true))
    );
  }

  const identity = (element) => element.getAttribute("href") ?? element.form?.outerHTML ?? element.outerHTML;

  function replace(region, fresh) {
    for (const details of region.querySelectorAll("details[id]")) {
      fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
    }
    const focused = region.contains(document.activeElement) ? identity(document.activeElement) : null;
    const heir = [...fresh.querySelectorAll(FOCUSABLE)].find((element) => identity(element) === focused);
    if (focused && !heir && !fresh.dataset.forced) return;
    const scrolled = [...region.querySelectorAll("pre")].map((pre) => pre.scrollTop);
    region.replaceChildren(...fresh.childNodes);
    region.querySelectorAll("pre").forEach((pre, index) => (pre.scrollTop = scrolled[index] ?? 0));
    heir?.focus({ preventScroll: true });
    return true;
  }

  async function refresh(force = false) {
    const turn = ++latest;
    try {
      const response = await fetch(location.origin + location.pathname + location.search, {
        signal: AbortSignal.timeout(15000),
      });
      if (!response.ok) throw new Error(response.statusText);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (turn !== latest) return;
      for (const region of regions()) {
        const fresh = page.getElementById(region.id);
        const html = fresh.innerHTML;
        if (force) fresh.dataset.forced = "yes";
        const isWanted = force || (html !== served.get(region.id) && !isInUse(region));
        if (isWanted && replace(region, fresh)) served.set(region.id, html);
      }
      lostContact.hidden = true;
    } catch {
      lostContact.hidden = false;
    }
  }

  async function keepFresh() {
    if (toggle.checked && !document.hidden) await refresh();
    setTimeout(keepFresh, EVERY_MS);
  }

  if (regions().length) {
    regions().forEach((region) => served.set(region.id, region.innerHTML));
    toggle.parentElement.hidden = false;
    toggle.checked = sessionStorage.tempusLive !== "false";
    toggle.addEventListener("change", () => (sessionStorage.tempusLive = toggle.checked));
    addEventListener("pointerdown", () => (isPointerDown = true));
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (isPointerDown = false));
    setTimeout(keepFresh, EVERY_MS);
  }
  return { refresh };
})();
