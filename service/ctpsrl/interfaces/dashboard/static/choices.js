// Remembers the user's choices in the import forms, which the server's HTML replaces at each step.

// What is claimed about a log is never carried over, since another file may have the same name.
const CLAIMS = ["confounded", "gamma", "if_exists"];
const OF_ONE_LOG = ["dataset", "missing_reward", "add_labels", "similar_labels", "skip_empty", "last_row", "no_episodes", "no_totals", "no_clusters", "no_delays"];

const made = new Map();
let turns = 0;

const keyOf = (control) => control.getAttribute("data-column") ?? control.name;
const kindOf = (control) => (control.name === "map" ? "column" : "option");
const columnsOf = (form) => [...form.querySelectorAll("select[name=map]")];

export function remember(control) {
  // Columns that make one field are joined in the order in which they were chosen.
  if (control.name === "map") control.dataset.turn = ++turns;
  const { value, checked, dataset } = control;
  made.set(`${kindOf(control)} ${keyOf(control)}`, { value, checked, turn: dataset.turn });
}

// Call this when a log is chosen. The columns and the choices about the problem are kept.
export function forget(hasSameName) {
  for (const name of hasSameName ? CLAIMS : [...CLAIMS, ...OF_ONE_LOG]) made.delete(`option ${name}`);
}

export function restore(part) {
  for (const control of part.querySelectorAll("select, textarea, input:not([type=hidden])")) {
    const choice = made.get(`${kindOf(control)} ${keyOf(control)}`);
    if (!choice) continue;
    if (control.type === "checkbox") control.checked = choice.checked;
    else if (control.type === "radio") control.checked = control.value === choice.value;
    else control.value = choice.value;
    if (choice.turn) control.dataset.turn = choice.turn;
  }
}

function inTurn(form) {
  const chosen = columnsOf(form).filter((select) => select.value);
  return chosen.sort((one, other) => one.dataset.turn - other.dataset.turn);
}

export function valuesOf(form) {
  const values = [...new FormData(form)].filter(([name, value]) => value && name !== "map");
  return [...values, ...inTurn(form).map((select) => ["map", select.value])];
}

// Updates the parts of the form that depend on the columns' fields.
export function followColumns(form) {
  const fields = Map.groupBy(inTurn(form), (select) => select.value.split(":")[0]);
  form.elements.dataset.disabled = fields.has("dataset");
  for (const select of columnsOf(form)) {
    const joined = fields.get(select.value.split(":")[0]) ?? [];
    const place = `Part ${joined.indexOf(select) + 1} of ${joined.map(keyOf).join(" | ")}`;
    select.nextElementSibling.textContent = joined.length > 1 && !/^(feature-|candidate:)/.test(select.value) ? place : "";
  }
}
