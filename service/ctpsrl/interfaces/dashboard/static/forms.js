// Sends each form that changes something, once, and shows a refusal inside it, so that nothing typed
// is lost. A form with data-plain is left to the browser. A form that takes long says what it does in
// data-working. A response that is a file is saved.

const PATIENCE_SECONDS = 10;
const KEEP_FILE_SECONDS = 60;

function notice(text, kind = "") {
  const element = Object.assign(document.createElement("p"), { className: `notice ${kind}`, textContent: text });
  element.setAttribute("role", kind ? "alert" : "status");
  return element;
}

async function save(answer) {
  const content = await answer.blob().catch(() => null);
  if (!content) return [notice("The file did not arrive whole. Try again.", "bad")];
  const [, name] = answer.headers.get("Content-Disposition").match(/filename="(.*)"/);
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), KEEP_FILE_SECONDS * 1000);
  const notices = JSON.parse(answer.headers.get("X-Notices") ?? "[]").map((each) => notice(...each));
  notices[0]?.prepend(`Your download is ${name}. `);
  return notices;
}

async function send(form) {
  const fields = new FormData(form);
  const hasFiles = form.enctype === "multipart/form-data";
  const body = hasFiles ? fields : new URLSearchParams(fields);
  // A browser refuses to send a file that has changed since it was chosen.
  const again = hasFiles ? "Choose the file again." : "Try again.";
  form.querySelector(".reply")?.remove();
  const reply = form.appendChild(Object.assign(document.createElement("div"), { className: "reply" }));
  form.setAttribute("aria-busy", "true");
  const working = form.getAttribute("data-working");
  if (working) {
    reply.appendChild(notice(working)).append(" ", Object.assign(document.createElement("progress"), { ariaHidden: "true" }));
    reply.scrollIntoView({ block: "nearest" });
  }
  const waiting = working ? null : setTimeout(() => {
    reply.replaceChildren(notice("The service has not answered yet, so the change may not have been made.", "warn"));
    form.removeAttribute("aria-busy");
  }, PATIENCE_SECONDS * 1000);
  // A field named "action" hides the property of that name.
  const answer = await fetch(form.getAttribute("action"), { method: "POST", body, headers: { "X-Part": "1" } }).catch(() => null);
  clearTimeout(waiting);
  if (answer?.ok && answer.headers.has("Location")) return location.assign(answer.headers.get("Location"));
  if (answer?.ok && answer.headers.has("Content-Disposition")) reply.replaceChildren(...(await save(answer)));
  else if (answer?.headers.has("Content-Security-Policy")) reply.innerHTML = await answer.text();
  else reply.replaceChildren(notice(`The service ${answer ? `answered ${answer.status}` : "could not be reached"}. ${again}`, "bad"));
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
  for (const form of document.querySelectorAll("form[aria-busy]")) {
    form.removeAttribute("aria-busy");
    form.querySelector(".reply")?.remove();
  }
});
