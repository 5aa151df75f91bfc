// Keeps a page fresh while its <main> has data-refresh (seconds). Everything works without this file.
"use strict";

const MAX_RETRY_SECONDS = 30;
const main = document.querySelector("main");

// Change only what differs, so that focus, scrolling, selections and open <details> survive.
function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.matches("input, textarea, select, [data-copy], form:has(.problem)")) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || node.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
    else node.removeAttribute(name);
  }
  const key = (child) => `${child.nodeName}#${child.id ?? ""}`;
  const wanted = new Set([...fresh.children].map(key));
  for (const child of [...node.children]) if (child.id && !wanted.has(key(child))) child.remove();
  let next = node.firstChild;
  for (const child of [...fresh.childNodes]) {
    let match = next;
    // An element with an id is looked for among all that are left; for any other, only blank text is stepped over.
    while (match && key(match) !== key(child) && (child.id || match.nodeValue?.trim() === "")) match = match.nextSibling;
    if (match && key(match) === key(child)) {
      removeBetween(next, match);
      next = match.nextSibling;
      morph(match, child);
    } else {
      node.insertBefore(child, next);
    }
  }
  removeBetween(next, null);
}

function removeBetween(first, stop) {
  for (let node = first, following; node !== stop; node = following) {
    following = node.nextSibling;
    node.remove();
  }
}

function enhance() {
  for (const mark of document.querySelectorAll("pre mark")) {
    const box = mark.closest("pre");
    if (!box.scrollTop && mark.offsetTop > box.clientHeight * 0.8) box.scrollTop = mark.offsetTop - box.clientHeight / 2;
  }
  for (const button of document.querySelectorAll("[data-copy]")) button.hidden = !navigator.clipboard;
}

async function refresh() {
  const response = await fetch(main.dataset.source, { signal: AbortSignal.timeout(MAX_RETRY_SECONDS * 1000) });
  if (response.status >= 500 || response.status === 429) throw new Error(response.statusText);
  if (!response.ok || response.redirected) return location.assign(main.dataset.source); // logged out, or deleted
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [before, after] = [document, page].map((root) => root.querySelector("[data-announce]")?.dataset.announce);
  if (before !== after) document.getElementById("announcer").textContent = after;
  document.title = page.title;
  morph(main, page.querySelector("main"));
  enhance();
}

async function keepFresh() {
  let failures = 0;
  while (main.dataset.refresh) {
    const seconds = Math.min(main.dataset.refresh * 2 ** failures, MAX_RETRY_SECONDS);
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (document.hidden) continue;
    failures = await refresh().then(() => 0, () => failures + 1);
    document.getElementById("offline").hidden = failures === 0;
  }
}

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset?.copy) return;
  await navigator.clipboard.writeText(document.getElementById(target.dataset.copy).textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 2000);
});

enhance();
keepFresh();
