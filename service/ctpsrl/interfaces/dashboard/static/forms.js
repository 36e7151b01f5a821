// Sends each form that changes something, once, and shows a refusal inside it, so that nothing typed
// is lost. A form with data-plain is left to the browser.

const PATIENCE_SECONDS = 10;

function notice(text, kind = "") {
  const element = Object.assign(document.createElement("p"), { className: `notice ${kind}`, textContent: text });
  element.setAttribute("role", kind ? "alert" : "status");
  return element;
}

async function send(form) {
  const body = new URLSearchParams(new FormData(form));
  form.querySelector(".reply")?.remove();
  const reply = form.appendChild(Object.assign(document.createElement("div"), { className: "reply" }));
  form.setAttribute("aria-busy", "true");
  const waiting = setTimeout(() => {
    reply.replaceChildren(notice("The service has not answered yet, so the change may not have been made.", "warn"));
    form.removeAttribute("aria-busy");
  }, PATIENCE_SECONDS * 1000);
  // A field named "action" hides the property of that name.
  const answer = await fetch(form.getAttribute("action"), { method: "POST", body, headers: { "X-Part": "1" } }).catch(() => null);
  clearTimeout(waiting);
  if (answer?.ok && answer.headers.has("Location")) return location.assign(answer.headers.get("Location"));
  if (answer?.headers.has("Content-Security-Policy")) reply.innerHTML = await answer.text();
  else reply.replaceChildren(notice(`The service ${answer ? `answered ${answer.status}` : "could not be reached"}. Try again.`, "bad"));
  form.removeAttribute("aria-busy");
  reply.scrollIntoView({ block: "nearest" });
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[method=post]:not([data-plain])")) return;
  event.preventDefault();
  if (!form.hasAttribute("aria-busy")) send(form);
});

// Unlike a link, the browser's history restores what was typed.
document.querySelector("[data-back]")?.addEventListener("click", (event) => {
  if (history.length === 1) return;
  event.preventDefault();
  history.back();
});

addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form[aria-busy]")) form.removeAttribute("aria-busy");
});
