// Keeps a page in step with its form #basis: each change fetches the page for the form's values.
// An element with data-refreshed is replaced by the one of the same id. If that attribute has a
// value, it is replaced only when the value changes, so that a control in use is left alone.

const STOPS = [1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.75, 2, 2.25, 2.5, 3, 3.5, 4, 5, 6, 8, 10, 20, 50, 100, Infinity];
const NO_LIMIT = "no limit";
const RETRY_SECONDS = 1;

const byId = (id) => document.getElementById(id);
const form = byId("basis");
const [gamma, slider, declared, invalid] = ["gamma", "gamma-slider", "gamma-declared", "invalid"].map(byId);
let isFetching = false;

const valuesOfForm = () => [...new FormData(form)].filter(([, value]) => value);
const addressOfForm = () => `${location.pathname}?${new URLSearchParams(valuesOfForm())}`;

function show(page) {
  const focused = document.activeElement.id;
  for (const old of document.querySelectorAll("[data-refreshed]")) {
    const [fresh, key] = [page.getElementById(old.id), old.dataset.refreshed];
    if (!key || key !== fresh.dataset.refreshed) old.replaceWith(fresh);
  }
  if (focused && document.activeElement.id !== focused) byId(focused)?.focus({ preventScroll: true });
  byId("told").textContent = document.querySelector("[data-told]")?.textContent ?? "";
  placeSlider();
}

// Links to the other page of results keep the choices that both pages have, even during a fetch.
function shareChoices() {
  for (const link of document.querySelectorAll("[data-shares]")) {
    const names = link.dataset.shares.split(" ");
    link.search = new URLSearchParams(valuesOfForm().filter(([name]) => names.includes(name)));
  }
}

// While a field is invalid, no result belongs to the form, so none is shown.
function checkForm() {
  const field = [...form.elements].find((each) => each.willValidate && !each.validity.valid);
  byId("main").classList.toggle("is-invalid", Boolean(field));
  invalid.hidden = !field;
  if (!field) return true;
  const name = field.labels[0].textContent.trim();
  const text = `${name}: ${field.title ? `${field.title}.` : field.validationMessage} There is no answer until this is corrected.`;
  if (invalid.textContent !== text) invalid.textContent = text;
  const place = field.closest(".row") ?? field.labels[0];
  if (place.nextElementSibling !== invalid) place.after(invalid);
  return false;
}

// One request at a time, since the service finishes even one that is abandoned.
async function refresh() {
  if (!checkForm()) return;
  shareChoices();
  if (isFetching) return;
  const address = addressOfForm();
  isFetching = true;
  byId("main").setAttribute("aria-busy", "true");
  const text = await fetch(address).then((answer) => answer.text()).catch(() => null);
  // Firefox also fails a request when the visitor follows a link, so this must not navigate.
  if (text === null) await new Promise((resolve) => setTimeout(resolve, RETRY_SECONDS * 1000));
  isFetching = false;
  byId("unreached").hidden = text !== null;
  if (text === null) return refresh();
  byId("main").removeAttribute("aria-busy");
  if (address !== addressOfForm()) return refresh();
  const page = new DOMParser().parseFromString(text, "text/html");
  const parts = [...document.querySelectorAll("[data-refreshed]")];
  // The response is another page, such as a refusal or the sign-in page.
  if (!parts.every((part) => page.getElementById(part.id))) return location.assign(address);
  history.replaceState(null, "", address);
  show(page);
}

function placeSlider() {
  if (!gamma.validity.valid) return;
  const typed = gamma.value.trim();
  const text = typed || byId("gamma-hint").dataset.declared || "1";
  const value = Number(text) || Infinity;
  slider.value = STOPS.findIndex((stop) => stop >= value);
  slider.setAttribute("aria-valuetext", typed || `as declared: ${text}`);
}

function setGamma(text) {
  gamma.value = text;
  placeSlider();
  refresh();
}

Object.assign(slider, { min: 0, max: STOPS.length - 1 });
byId("gamma-scale").hidden = declared.hidden = false;
placeSlider();

slider.addEventListener("input", () => setGamma(isFinite(STOPS[slider.value]) ? STOPS[slider.value] : NO_LIMIT));
declared.addEventListener("click", () => setGamma(""));
gamma.addEventListener("input", placeSlider);
// A field of the form may stand outside it, beside the verdict.
// A search field waits until its text is complete, since a part of one label may be another label.
document.addEventListener("input", ({ target }) => target.form === form && target !== slider && !target.list && refresh());
document.addEventListener("change", ({ target }) => target.form === form && target.list && refresh());

// A page that the browser kept for its Back button may hold values that were never shown.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
