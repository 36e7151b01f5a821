// Sends a file of cases as soon as it is chosen or dropped. forms.js saves the file that comes back.

import { onDrop } from "./files.js";

const form = document.getElementById("assign");
const chooser = form.elements.log;
const path = form.getAttribute("action");

// The body may hold only files, so the fields have no names, and go in the query.
function setQuery() {
  const filled = [...form.querySelectorAll("[data-query]")].filter(({ value }) => value);
  const query = filled.map(({ dataset, value }) => [dataset.query, (dataset.prefix ?? "") + value]);
  form.setAttribute("action", `${path}?${new URLSearchParams(query)}`);
}

form.addEventListener("submit", setQuery);
chooser.addEventListener("change", () => chooser.files.length && form.requestSubmit());
// Browsers report no change when the same file, now corrected, is chosen again.
chooser.addEventListener("click", () => (chooser.value = ""));
onDrop(({ dataTransfer }) => {
  if (form.hasAttribute("aria-busy")) return;
  chooser.files = dataTransfer.files;
  form.requestSubmit();
});
document.getElementById("reading").hidden = false;
