// Keeps the elements with data-live up to date, except those that the visitor is using.

const SECONDS = 5;
const PATIENCE_SECONDS = 10;
const TIMEOUT_SECONDS = 60;
const edited = new WeakSet();

function isInUse(part) {
  const selection = getSelection();
  return (
    edited.has(part) ||
    part.querySelector(":is(input, select):focus, :focus-visible, :popover-open, details[open], [aria-busy], .reply") ||
    (!selection.isCollapsed && selection.containsNode(part, true))
  );
}

async function refresh() {
  const address = new URL(location);
  address.searchParams.delete("thorough");
  const stale = document.getElementById("stale");
  const waiting = setTimeout(() => (stale.hidden = false), PATIENCE_SECONDS * 1000);
  const answer = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_SECONDS * 1000) }).catch(() => null);
  const text = answer?.ok ? await answer.text().catch(() => "") : "";
  clearTimeout(waiting);
  const page = new DOMParser().parseFromString(text, "text/html");
  // An outage, a session that has ended or a deleted agent must not look like an agent with no traffic.
  const isFresh = Boolean(page.getElementById("state"));
  stale.hidden = isFresh;
  for (const old of isFresh ? document.querySelectorAll("[data-live]") : []) {
    const fresh = page.getElementById(old.id);
    if (fresh && !isInUse(old) && !fresh.isEqualNode(old)) old.replaceWith(fresh);
  }
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, SECONDS * 1000);
}

// A dialog that was closed after a refusal is no longer in use.
document.addEventListener("toggle", ({ target }) => target.querySelector(".reply")?.remove(), true);
document.addEventListener("input", ({ target }) => edited.add(target.closest("[data-live]") ?? target));
setTimeout(keepRefreshing, SECONDS * 1000);
