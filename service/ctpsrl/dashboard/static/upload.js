// The steps of an import. Each form with data-into is sent with the file as its body, and the
// server's HTML goes into the element of that id.

const TOP_BYTES = 2 ** 20;
const TEXT_NAME = /\.(csv|tsv|txt|ndjson|jsonl)$/i;
const chooser = document.getElementById("choose");
const input = chooser.querySelector("input");
let file;
let request;

function notice(target, text, kind = "") {
  const element = Object.assign(document.createElement("p"), { className: `notice ${kind}`, textContent: text });
  element.setAttribute("role", kind ? "alert" : "status");
  target.replaceChildren(element);
  return element;
}

function queryOf(form) {
  const query = new URLSearchParams({ file: file.name });
  for (const source of [document.getElementById(form.getAttribute("data-with")), form].filter(Boolean)) {
    for (const [name, value] of new FormData(source)) if (value) query.append(name, value);
  }
  return query;
}

// A preview of a large text file needs only its start, unless it is gzip under another name.
async function topSuffices() {
  if (file.size <= TOP_BYTES || !TEXT_NAME.test(file.name)) return false;
  const [first] = new Uint8Array(await file.slice(0, 1).arrayBuffer());
  return first !== 0x1f;
}

function show(answer, target) {
  if (answer.status === 201) return location.assign(answer.getResponseHeader("Location"));
  if (!answer.getResponseHeader("Content-Security-Policy")) {
    const detail = answer.getResponseHeader("Content-Type")?.includes("json") ? JSON.parse(answer.responseText).detail : "";
    return notice(target, `The service answered ${answer.status}. ${detail || "Try again."}`, "bad");
  }
  target.innerHTML = answer.responseText;
  target.querySelector("[tabindex]")?.focus();
  followMapping();
}

// Not fetch, which cannot tell how much has been sent.
function send(form, onlyTop = false) {
  // A field named "dataset" hides the property of that name.
  const target = document.getElementById(form.getAttribute("data-into"));
  const query = queryOf(form);
  if (onlyTop) query.set("top", "1");
  const status = notice(target, "Sending the file…");
  const sent = (request = new XMLHttpRequest());
  sent.open("POST", `${form.getAttribute("action")}?${query}`);
  sent.setRequestHeader("X-Part", "1");
  sent.upload.onprogress = ({ loaded, total }) => {
    status.textContent = loaded < total ? `Sending the file… ${Math.floor((100 * loaded) / total)}%` : "Reading the file…";
  };
  sent.onload = () => show(sent, target);
  sent.onerror = () =>
    notice(target, "The file could not be sent. If you have changed it, choose it again. Sent twice, it counts once.", "bad");
  sent.onloadend = () => {
    if (request === sent) request = undefined;
  };
  sent.send(onlyTop ? file.slice(0, TOP_BYTES) : file);
}

async function choose(files) {
  if (!files.length) return;
  request?.abort();
  document.getElementById("receipt")?.remove();
  const target = document.getElementById(chooser.dataset.into);
  if (files.length > 1) return notice(target, "Drop one file at a time.", "bad");
  [file] = files;
  // Browsers report no change when the same file, now mended, is chosen again.
  input.value = "";
  send(chooser, await topSuffices());
}

function followMapping() {
  const form = document.getElementById("mapping");
  if (!form) return;
  const fromColumn = new FormData(form).getAll("map").some((value) => value.startsWith("dataset:"));
  form.elements.dataset.disabled = fromColumn;
}

input.addEventListener("change", () => choose([...input.files]));
document.addEventListener("submit", (event) => {
  if (!event.target.hasAttribute("data-into")) return;
  event.preventDefault();
  if (!request) send(event.target);
});
document.addEventListener("change", ({ target }) => {
  if (target.form?.id !== "mapping") return;
  followMapping();
  // A proposal describes the choices that it was made from.
  if (!request && document.getElementById("creation")) document.getElementById("outcome").replaceChildren();
});

// The whole page takes the drop, so that a near miss does not open the file in the tab.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") choose([...event.dataTransfer.files]);
  });
}
