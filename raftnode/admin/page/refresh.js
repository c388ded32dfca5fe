"use strict";
// The server renders everything. This fetches the page again, and swaps in the
// parts marked data-live, so no text of the cluster's is ever turned into markup here.
const interval = 2000;
const patience = 10000;
const search = document.querySelector("input[name=q]");
const shown = new Map();
let timer;
let underWay;

function show(fresh) {
  document.title = fresh.title;
  const selection = getSelection();
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    const markup = next.innerHTML;
    // Leave a part alone while the user has text selected in it. The verdict is always updated.
    const held = part.id !== "verdict" && !selection.isCollapsed && selection.containsNode(part, true);
    if (held || markup === shown.get(part.id)) continue;
    shown.set(part.id, markup);
    const scrolled = part.querySelector(".scroll")?.scrollLeft;
    part.replaceChildren(...next.childNodes);
    if (scrolled) part.querySelector(".scroll")?.scrollTo(scrolled, 0);
  }
}

async function refresh() {
  clearTimeout(timer);
  underWay?.abort();
  if (document.hidden) return;
  const mine = (underWay = new AbortController());
  const limit = setTimeout(() => mine.abort(), patience);
  let answered = false;
  try {
    const response = await fetch(location.origin + location.pathname + location.search, { signal: mine.signal });
    if (response.ok) {
      show(new DOMParser().parseFromString(await response.text(), "text/html"));
      answered = true;
    }
  } catch {
    // A failed request shows the "offline" notice, below.
  }
  clearTimeout(limit);
  if (mine !== underWay) return;
  document.getElementById("offline").hidden = answered;
  timer = setTimeout(refresh, interval);
}

search?.addEventListener("input", () => {
  history.replaceState(null, "", "?" + new URLSearchParams({ q: search.value }));
  clearTimeout(timer);
  timer = setTimeout(refresh, 150);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
timer = setTimeout(refresh, interval);
