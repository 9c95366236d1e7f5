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
  let isForceOwed = false; // a timed refresh may overtake the one that follows a change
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

  // Rows hold controls that look alike, so a control is known by its row's links as well.
  function identity(element) {
    const links = [...(element.closest("tr, li")?.querySelectorAll(".id[href], .name a") ?? [])];
    const own = element.getAttribute("href") ?? element.closest("form")?.outerHTML;
    const label = element.matches("button") ? element.textContent : element.tagName;
    return [element.closest("[id]")?.id, ...links.map((link) => link.getAttribute("href")), own, label].join(" ");
  }

  function replace(region, fresh, force) {
    for (const details of region.querySelectorAll("details[id]")) {
      fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
    }
    const [before, after] = [region, fresh].map((part) => [...part.querySelectorAll(FOCUSABLE)]);
    const focused = before.indexOf(document.activeElement);
    const wanted = focused < 0 ? null : identity(before[focused]);
    // After a change, the control that took its place inherits the focus: Resume follows Pause.
    const heir = wanted && (after.find((element) => identity(element) === wanted) ?? (force ? after[focused] : null));
    if (wanted && !heir && !force) return false;
    const scrolled = [...region.querySelectorAll("pre, .scrolls")].map((pre) => [pre.scrollLeft, pre.scrollTop]);
    region.replaceChildren(...fresh.childNodes);
    region.querySelectorAll("pre, .scrolls").forEach((pre, index) => pre.scrollTo(...(scrolled[index] ?? [0, 0])));
    heir?.focus({ preventScroll: true });
    return true;
  }

  async function refresh(force = false) {
    if (!regions().length) return;
    const turn = ++latest;
    isForceOwed ||= force;
    try {
      const response = await fetch(location.origin + location.pathname + location.search, {
        signal: AbortSignal.timeout(15000),
      });
      if (response.status === 404) return location.reload(); // what the page shows has been deleted
      if (!response.ok) throw new Error(response.statusText);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (turn !== latest) return;
      [force, isForceOwed] = [isForceOwed, false];
      for (const region of regions()) {
        const fresh = page.getElementById(region.id);
        const html = fresh.innerHTML;
        const isWanted = force || (html !== served.get(region.id) && !isInUse(region));
        if (isWanted && replace(region, fresh, force)) served.set(region.id, html);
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
