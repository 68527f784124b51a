// Keeps what is being typed, in this tab alone, so that it can be put back if its form is refused unread.
// Secrets and files are never kept.

const DRAFT = "waybill-draft";
const { caller, keepsDraft, refused } = document.body.dataset;
const isChoice = (field) => field.type === "checkbox" || field.type === "radio";
const isKept = (field) =>
  field.form?.method === "post" && field.name && !["password", "file", "hidden"].includes(field.type) && field.name !== "kept_secret";
const keyOf = (field) =>
  [field.form.getAttribute("action"), field.form.getAttribute("id"), field.name, field.type === "checkbox" ? field.value : ""].join(" ");
const stored = JSON.parse(sessionStorage.getItem(DRAFT));
const unsent = document.getElementById("unsent");
// A refused form comes back filled in by the server, and its draft goes on.
const goesOn = keepsDraft !== undefined || (refused !== undefined && !unsent);
const draft = goesOn && stored?.caller === caller ? (stored?.draft ?? {}) : {};

document.addEventListener("input", ({ target }) => {
  if (!isKept(target)) return;
  draft[keyOf(target)] = target.type === "checkbox" ? target.checked : target.value;
  sessionStorage.setItem(DRAFT, JSON.stringify({ caller, draft }));
});

document.addEventListener("submit", ({ target }) => target.matches("#sign-out") && sessionStorage.removeItem(DRAFT));

function showOrphaned(texts) {
  const note = document.getElementById("orphaned");
  note.querySelector(".text").textContent = texts.join("\n");
  note.hidden = false;
  note.scrollIntoView({ block: "nearest" });
}
document.addEventListener("orphaned", ({ detail }) => showOrphaned(detail));

function restore(values, note) {
  const unused = new Set(Object.keys(values));
  for (const field of document.querySelectorAll("input, textarea, select")) {
    if (!isKept(field) || !(keyOf(field) in values)) continue;
    const value = values[keyOf(field)];
    unused.delete(keyOf(field));
    if (field.type === "radio" && value !== field.value) continue;
    if (isChoice(field)) field.checked = Boolean(value);
    else field.value = value;
    field.closest("details")?.setAttribute("open", "");
    field.dispatchEvent(new Event("input", { bubbles: true }));
  }
  note.textContent = "Any text that you typed is back below. A credential or a file must be given again.";
  const texts = [...unused].map((key) => values[key]).filter((value) => typeof value === "string" && value);
  if (texts.length) showOrphaned(texts);
}

if (!goesOn) {
  sessionStorage.removeItem(DRAFT);
  if (unsent && (!stored || stored.caller === caller)) restore(stored?.draft ?? {}, unsent);
}
