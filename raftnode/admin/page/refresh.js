"use strict";
// The server renders everything. This fetches the page again, and updates the
// parts marked data-live, so no text of the cluster's is ever turned into markup here.
const interval = 1000;
// An answer that is this late marks the page as stale, though the request goes on.
const overdue = 1500;
const patience = 10000;
const search = document.querySelector("input[name=q]");
let answeredAt = Date.now();
let timer;
let underWay;

// update makes a node's children equal to those of next. It touches only what
// differs, so a selection and a scroll position survive, and hold nothing back.
function update(node, next) {
  const wanted = [...next.childNodes];
  while (node.childNodes.length > wanted.length) node.lastChild.remove();
  wanted.forEach((want, i) => {
    const have = node.childNodes[i];
    if (!have) node.append(want);
    else if (have.nodeName !== want.nodeName) have.replaceWith(want);
    else if (have.nodeType !== Node.ELEMENT_NODE) {
      if (have.data !== want.data) have.data = want.data;
    } else {
      for (const name of have.getAttributeNames()) if (!want.hasAttribute(name)) have.removeAttribute(name);
      for (const { name, value } of want.attributes) if (have.getAttribute(name) !== value) have.setAttribute(name, value);
      update(have, want);
    }
  });
}

function show(fresh) {
  // Another build's page has other parts and styles. A proxy's has none of them.
  if (fresh.body.dataset.build !== document.body.dataset.build) {
    if (fresh.body.dataset.build) location.reload();
    return markStale();
  }
  for (const part of document.querySelectorAll("[data-live]")) update(part, fresh.getElementById(part.id));
  answeredAt = Date.now();
  document.title = fresh.title;
  document.getElementById("offline").hidden = true;
}

function markStale() {
  document.title = document.body.dataset.staleTitle;
  document.getElementById("answered").textContent = new Date(answeredAt).toISOString().slice(11, 19) + " UTC";
  document.getElementById("offline").hidden = false;
}

// refresh also runs while the tab is hidden, because its title shows the verdict.
async function refresh() {
  clearTimeout(timer);
  underWay?.abort();
  const mine = (underWay = new AbortController());
  const limits = [setTimeout(markStale, overdue), setTimeout(() => mine.abort(), patience)];
  try {
    const response = await fetch(location.origin + location.pathname + location.search, { signal: mine.signal });
    show(new DOMParser().parseFromString(await response.text(), "text/html"));
  } catch {
    if (mine === underWay) markStale();
  }
  limits.forEach(clearTimeout);
  if (mine === underWay) timer = setTimeout(refresh, interval);
}

search?.addEventListener("input", () => {
  history.replaceState(null, "", "?" + new URLSearchParams({ q: search.value }));
  clearTimeout(timer);
  timer = setTimeout(refresh, 150);
});
// A browser runs no timer in a tab that it has frozen, or while the machine sleeps.
document.addEventListener("freeze", markStale);
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  if (Date.now() - answeredAt > interval + overdue) markStale();
  refresh();
});
timer = setTimeout(refresh, interval);
