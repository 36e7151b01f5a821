// Keeps the elements with data-live up to date, except those that the visitor is using.

const SECONDS = 5;
const edited = new WeakSet();

function isInUse(part) {
  const selection = getSelection();
  return (
    edited.has(part) ||
    part.querySelector(":is(input, select):focus, :focus-visible, :popover-open, details[open]") ||
    (!selection.isCollapsed && selection.containsNode(part, true))
  );
}

async function refresh() {
  const address = new URL(location);
  address.searchParams.delete("thorough");
  const answer = await fetch(address).catch(() => null);
  const text = answer?.ok ? await answer.text().catch(() => "") : "";
  const page = new DOMParser().parseFromString(text, "text/html");
  // An outage, a session that has ended or a deleted agent must not look like an agent with no traffic.
  const isFresh = Boolean(page.getElementById("state"));
  document.getElementById("stale").hidden = isFresh;
  for (const old of isFresh ? document.querySelectorAll("[data-live]") : []) {
    const fresh = page.getElementById(old.id);
    if (fresh && !isInUse(old) && !fresh.isEqualNode(old)) old.replaceWith(fresh);
  }
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, SECONDS * 1000);
}

document.addEventListener("input", ({ target }) => edited.add(target.closest("[data-live]") ?? target));
setTimeout(keepRefreshing, SECONDS * 1000);
