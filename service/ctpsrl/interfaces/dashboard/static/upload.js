// The steps of an import. Each form with data-into is sent with the files and with the forms above
// it, and the server's HTML goes into the element of that id.

import { followColumns, forget, remember, restore, valuesOf } from "./choices.js";
import { describe, dropped, onDrop, picked, topsOf } from "./files.js";

const byId = (id) => document.getElementById(id);
const chooser = byId("choose");
const files = { log: [], rewards: [] };
let request;
// Once the import is submitted, nothing else may be sent or changed until the next page loads.
let isStoring = false;

function notice(target, text, kind = "") {
  const element = Object.assign(document.createElement("p"), { className: `notice ${kind}`, textContent: text });
  element.setAttribute("role", kind ? "alert" : "status");
  target.replaceChildren(element);
  return element;
}

function setStoring(storing) {
  isStoring = storing;
  for (const form of document.querySelectorAll("form[data-into]")) form.inert = storing;
}

function queryOf(form) {
  const forms = [...document.querySelectorAll("form[data-into]")];
  return new URLSearchParams(forms.slice(0, forms.indexOf(form) + 1).flatMap(valuesOf));
}

function show(answer, target) {
  if (answer.status === 201) return location.assign(answer.getResponseHeader("Location"));
  setStoring(false);
  if (!answer.getResponseHeader("Content-Security-Policy")) {
    const detail = answer.getResponseHeader("Content-Type")?.includes("json") ? JSON.parse(answer.responseText).detail : "";
    return notice(target, `The service answered ${answer.status}. ${detail || "Try again."}`, "bad");
  }
  target.innerHTML = answer.responseText;
  restore(target);
  if (byId("mapping")) followColumns(byId("mapping"));
  target.querySelector("[tabindex]")?.focus();
}

// This uses XMLHttpRequest, because fetch cannot report the progress of an upload.
function send(form, parts = files) {
  request?.abort();
  // A field named "dataset" hides the property of that name.
  const target = byId(form.getAttribute("data-into"));
  const [query, body] = [queryOf(form), new FormData()];
  for (const [name, chosen] of Object.entries(parts)) {
    for (const { file, path, isCut } of chosen) {
      body.append(name, file, path);
      if (isCut) query.set("top", "1");
    }
  }
  setStoring(form.hasAttribute("data-stores"));
  const status = notice(target, "Sending…");
  const sent = (request = new XMLHttpRequest());
  sent.open("POST", `${form.getAttribute("action")}?${query}`);
  sent.setRequestHeader("X-Part", "1");
  sent.upload.onprogress = ({ loaded, total }) => {
    status.textContent = loaded < total ? `Sending… ${Math.floor((100 * loaded) / total)}%` : "Reading…";
  };
  sent.onload = () => show(sent, target);
  sent.onerror = () => {
    setStoring(false);
    notice(target, "The file could not be sent. If you have changed it, choose it again. Sent twice, it counts once.", "bad");
  };
  sent.send(body);
}

async function preview() {
  byId("receipt")?.remove();
  byId("reading").hidden = false;
  for (const [name, chosen] of Object.entries(files)) byId(`chosen-${name}`).textContent = describe(chosen);
  byId("no-rewards").hidden = !files.rewards.length;
  send(chooser, { log: await topsOf(files.log), rewards: await topsOf(files.rewards) });
}

function choose(name, chosen) {
  if (!chosen.length || isStoring) return;
  if (name === "log") {
    const pathsOf = (some) => some.map(({ path }) => path).sort().join("\n");
    const isCorrected = pathsOf(chosen) === pathsOf(files.log);
    forget(isCorrected);
    if (!isCorrected) {
      files.rewards = [];
      chooser.reset();
    }
  }
  files[name] = chosen;
  preview();
}

document.addEventListener("submit", (event) => {
  if (!event.target.hasAttribute("data-into")) return;
  event.preventDefault();
  if (event.target === chooser) preview();
  else if (!isStoring) send(event.target);
});

chooser.addEventListener("change", ({ target }) => {
  if (target.type !== "file") return preview();
  choose(target.dataset.part, picked(target.files));
  // Browsers report no change when the same file, now corrected, is chosen again.
  target.value = "";
});

byId("no-rewards").addEventListener("click", () => {
  files.rewards = [];
  preview();
});

byId("columns").addEventListener("click", ({ target }) => {
  if (!target.hasAttribute("data-header-line")) return;
  chooser.elements.header_line.value = target.getAttribute("data-header-line");
  preview();
});

byId("columns").addEventListener("input", ({ target }) => {
  remember(target);
  if (target.form !== byId("mapping")) return;
  followColumns(target.form);
  // A summary describes the choices that it was made from.
  request?.abort();
  if (!byId("outcome").querySelector(":scope > [role=alert]")) byId("outcome").replaceChildren();
});

onDrop(async ({ target, dataTransfer }) => choose(target.closest("#rewards") ? "rewards" : "log", await dropped(dataTransfer)));

// A page that the browser kept for its Back button would show logs that are out of date.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
