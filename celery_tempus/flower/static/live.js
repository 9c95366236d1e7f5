// Keeps the parts marked data-live current, and says so whenever one of them is not.
"use strict";

const tempusLive = (() => {
  const EVERY_MS = 3000;
  const FOCUSABLE = "a[href], button, input, summary, [tabindex]";
  const root = document.getElementById("tempus");
  const toggle = document.querySelector("#live-switch input");
  const lostContact = document.getElementById("lost-contact");
  const heldBack = document.getElementById("held-back");
  const isOutagePage = document.getElementById("outage") !== null;
  const regions = (page = document) => [...page.querySelectorAll("[data-live]")];
  const served = new Map(regions().map((region) => [region.id, region.innerHTML]));
  let currentAt = new Date();
  let isForceOwed = false; // a timed refresh may overtake the one that follows a change
  let latest = 0;

  // Returns a page as the server would send it now. It throws the reason why it cannot, as a sentence.
  async function fetchPage(path = location.pathname + location.search) {
    let response, page;
    try {
      const options = { redirect: "manual", signal: AbortSignal.timeout(15000) };
      response = await fetch(location.origin + path, options);
      page = new DOMParser().parseFromString(await response.text(), "text/html");
    } catch {
      throw lostContact.dataset.noAnswer;
    }
    if (response.status === 401 || response.type === "opaqueredirect") throw lostContact.dataset.signedOut;
    if (page.querySelector("#tempus") && !page.querySelector("#outage")) return page;
    throw page.querySelector("#outage h1")?.textContent.concat(".") ?? lostContact.dataset.noAnswer;
  }

  function isInUse(region) {
    const selection = getSelection();
    return (
      document.querySelector("dialog[open]") ||
      region.matches(":active") ||
      region.querySelector("input:checked") ||
      (!selection.isCollapsed && selection.containsNode(region, true))
    );
  }

  // Rows hold controls that look alike, so a control is known by its row as well: by its data-key, or its links.
  function identity(element) {
    const row = element.closest("[data-key], tr, li");
    const links = [...(row?.querySelectorAll(".id[href], .name a") ?? [])].map((link) => link.getAttribute("href"));
    const own = element.getAttribute("href") ?? element.dataset.open ?? element.closest("form")?.dataset.post;
    const label = element.matches("button") ? element.textContent : element.tagName;
    return [element.closest("[id]")?.id, row?.dataset.key ?? links, own, label].join(" ");
  }

  function replace(region, fresh, force) {
    for (const details of region.querySelectorAll("details[id]")) {
      fresh.querySelector(`#${CSS.escape(details.id)}`)?.toggleAttribute("open", details.open);
    }
    const [before, after] = [region, fresh].map((part) => [...part.querySelectorAll(FOCUSABLE)]);
    const focused = before.indexOf(document.activeElement);
    const wanted = focused < 0 ? null : identity(before[focused]);
    // After the reader's own change, the control that took its place inherits the focus: Resume follows Pause.
    const heir = wanted && (after.find((element) => identity(element) === wanted) ?? (force && after[focused]));
    const scrolled = [...region.querySelectorAll("pre, .scrolls")].map((pre) => [pre.scrollLeft, pre.scrollTop]);
    region.replaceChildren(...fresh.childNodes);
    region.querySelectorAll("pre, .scrolls").forEach((pre, index) => pre.scrollTo(...(scrolled[index] ?? [0, 0])));
    if (wanted && !heir) region.tabIndex = -1; // the focus stays near, but on nothing that Enter would press
    if (wanted) (heir || region).focus({ preventScroll: true });
  }

  // Returns whether a part that has changed was left as it is, because the reader is using it.
  function update(page, force) {
    const ids = (parts) => parts.map((part) => part.id).join();
    if (isOutagePage || ids(regions(page)) !== ids(regions())) {
      // It has become another page: the database is back, or what it showed is gone or forbidden.
      if (document.querySelector("dialog[open]")) return true;
      location.reload();
      return false;
    }
    let isHeldBack = false;
    for (const region of regions()) {
      const fresh = page.getElementById(region.id);
      const html = fresh.innerHTML;
      if (!force && html === served.get(region.id)) continue;
      if (!force && isInUse(region)) {
        isHeldBack = true;
        continue;
      }
      replace(region, fresh, force);
      served.set(region.id, html);
    }
    return isHeldBack;
  }

  function showContact(problem) {
    // It names the browser's zone, which need not be that of the page's other times.
    const time = currentAt.toLocaleTimeString(document.documentElement.lang, { hourCycle: "h23", timeZoneName: "short" });
    const since = lostContact.dataset.since.replace("{time}", time);
    const text = problem ? `${problem} ${since}` : "";
    if (lostContact.textContent !== text) lostContact.textContent = text; // or a screen reader repeats it
    lostContact.hidden = !problem;
    root.classList.toggle("is-stale", Boolean(problem));
  }

  async function refresh(force = false) {
    if (!regions().length && !isOutagePage) return;
    const turn = ++latest;
    isForceOwed ||= force;
    let page, problem;
    await fetchPage().then((fetched) => (page = fetched), (reason) => (problem = reason));
    if (turn !== latest) return;
    if (page) {
      [force, isForceOwed, currentAt] = [isForceOwed, false, new Date()];
      heldBack.hidden = !update(page, force);
    }
    if (!isOutagePage) showContact(problem);
  }

  async function refreshIfLive() {
    if ((toggle.checked || isOutagePage) && !document.hidden) await refresh();
  }

  function keepFresh() {
    setTimeout(() => refreshIfLive().finally(keepFresh), EVERY_MS);
  }

  toggle.parentElement.hidden = !regions().length;
  toggle.checked = sessionStorage.tempusLive !== "false";
  toggle.addEventListener("change", () => {
    sessionStorage.tempusLive = toggle.checked;
    refreshIfLive();
  });
  document.addEventListener("visibilitychange", refreshIfLive);
  root.addEventListener("close", () => heldBack.hidden || refreshIfLive(), { capture: true });
  keepFresh();
  return { refresh, fetchPage };
})();
