// Every page works without its scripts. This one adds copying, confirmations, and checks before a form is sent.

document.addEventListener("click", async ({ target }) => {
  if (target.matches("[data-fills]")) {
    const field = document.getElementById(target.dataset.fills);
    field.value = target.textContent;
    field.dispatchEvent(new Event("input", { bubbles: true }));
    field.focus();
  } else if (target.matches("[data-copy]")) {
    const code = target.previousElementSibling;
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected"; // Over plain HTTP, a page may not write to the clipboard.
    }
    setTimeout(() => (target.textContent = "Copy"), 2000);
  }
});

// The way back to a list leads to the filters and the page that it was left at.
document.addEventListener("click", ({ target }) => {
  if (target.matches("a.back") && document.referrer.startsWith(`${target.href}?`)) target.href = document.referrer;
});

// The gateway refuses too large a form unread, and all that was typed would go with it.
function excess(form) {
  const { bytes, files } = JSON.parse(document.body.dataset.limits);
  const fields = [...new FormData(form).values()];
  const size = fields.reduce((sum, each) => sum + 300 + (each.size ?? new Blob([each]).size), 0);
  const megabytes = (count) => `${(count / 1e6).toFixed(1)} MB`;
  if (fields.filter((each) => each.name).length > files) return `A message may have ${files} files. Attach fewer.`;
  if (size > bytes) return `This is ${megabytes(size)}, and a message may be ${megabytes(bytes)}. Send less.`;
}

// A second click, while the first is on its way, would start a second task.
const sent = new Set();
addEventListener("pageshow", () => sent.clear());
document.addEventListener("submit", (event) => {
  const form = event.target;
  const note = form.querySelector("[data-excess]");
  if (note) {
    const problem = excess(form);
    note.replaceChildren(problem ? `Nothing was sent. ${problem}` : "");
    if (problem) return event.preventDefault();
  }
  if (sent.has(form) || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  sent.add(form);
  setTimeout(() => sent.delete(form), 10_000);
});

document.addEventListener("keydown", ({ target, key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && target.matches("[data-sends]")) target.form.requestSubmit();
});

document.addEventListener("input", ({ target }) => {
  if (target.dataset.ticks) document.getElementById(target.dataset.ticks).checked = true;
  if (!target.dataset.narrows) return;
  const wanted = target.value.trim().toLowerCase();
  for (const choice of document.getElementById(target.dataset.narrows).children) {
    choice.hidden = !choice.textContent.includes(wanted) && !choice.control.checked;
  }
});

// So that reloading does not post the form again.
if (document.querySelector("[data-once]")) history.replaceState(null, "", location.href);
