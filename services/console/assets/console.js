// Every page works without this. It keeps pages and prices current, and remembers the theme.
// @ts-check
"use strict";

const root = document.documentElement;
root.classList.add("scripted");
try {
  root.dataset.theme = localStorage.theme ?? "";
} catch {
  // Without storage, the system's theme holds.
}

/**
 * Changes only what differs, so that focus, selection, scrolling and typed text all stay.
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 */
function morph(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  // A row of another resource is replaced whole, so that a focused button never changes its target.
  if (!(shown instanceof Element && fresh instanceof Element) || identity(shown) !== identity(fresh)) {
    shown.replaceWith(fresh);
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  after.forEach((child, index) => (before[index] ? morph(before[index], child) : shown.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

/** @param {Element} element */
function identity(element) {
  return [element.tagName, element.id, element.getAttribute("href")].join(" ");
}

/**
 * Brings the element with this id up to date. False if the reply has none.
 * @param {string} id
 * @param {string} html
 */
function update(id, html) {
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById(id);
  const shown = document.getElementById(id);
  if (shown && fresh) morph(shown, fresh);
  return fresh !== null;
}

/** @param {string} problem Empty while the page is current. */
function showStale(problem) {
  const banner = document.getElementById("stale");
  if (banner && banner.textContent !== problem) Object.assign(banner, { textContent: problem, hidden: !problem });
}

async function keepCurrent() {
  let tag = "";
  for (;;) {
    const seconds = Number(document.getElementById("content")?.dataset.refresh);
    if (!seconds) return;
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (document.hidden) continue;
    try {
      const headers = { "X-Live": "1", "If-None-Match": tag };
      const reply = await fetch(location.href, { headers, signal: AbortSignal.timeout(60_000) });
      if (reply.status === 401) return showStale("Your login has ended. Reload the page to log in again.");
      // What was last known is of more use than an error in its place.
      if (reply.status >= 500 || reply.status === 429) throw new Error(reply.statusText);
      if (reply.status !== 304 && update("content", await reply.text())) tag = reply.headers.get("ETag") ?? "";
      showStale("");
    } catch {
      showStale("This page is out of date, since its source does not answer. Trying again…");
    }
  }
}

let asking = new AbortController();

/** @param {HTMLFormElement} form */
async function reprice(form) {
  asking.abort();
  const { signal } = (asking = new AbortController());
  const price = document.getElementById("price");
  price?.setAttribute("aria-busy", "true");
  const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  body.set("preview", "");
  try {
    const reply = await fetch(form.action, { method: "POST", body, signal, headers: { "X-Live": "1" } });
    if (!update("price", await reply.text())) throw new Error(reply.statusText);
  } catch {
    if (signal.aborted || !price) return;
    price.removeAttribute("aria-busy");
    price.textContent = "The price cannot be read right now.";
  }
}

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.theme = root.dataset.theme;
}

addEventListener("DOMContentLoaded", keepCurrent);

addEventListener("input", ({ target }) => {
  const field = target instanceof Element && target.closest("select, [type=number], [type=radio]");
  const form = field && field.closest("form[data-priced]");
  if (form instanceof HTMLFormElement) reprice(form);
});

addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  if (target.matches("[data-theme-switch]")) switchTheme();
  if (target.matches("[data-menu]")) target.ariaExpanded = String(target.ariaExpanded !== "true");
});

// A bar across the top, for as long as the next page takes. A download brings no next page.
addEventListener("beforeunload", () => {
  if (!document.activeElement?.matches("[href$='/csv']")) root.classList.add("leaving");
});
addEventListener("pageshow", () => root.classList.remove("leaving"));
