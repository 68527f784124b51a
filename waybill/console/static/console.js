// Every page works without this. It adds copying, confirmations, and a task's page that keeps itself up to date.

document.addEventListener("click", async ({ target }) => {
  if (target.matches("[data-fills]")) {
    const field = document.getElementById(target.dataset.fills);
    field.value = target.textContent;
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

// A second click, while the first is on its way, would start a second task.
const sent = new Set();
addEventListener("pageshow", () => sent.clear());
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (sent.has(form) || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  sent.add(form);
  setTimeout(() => sent.delete(form), 10_000);
});

document.addEventListener("keydown", ({ target, key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && target.matches("[data-sends]")) target.form.requestSubmit();
});

// So that reloading does not post the form again.
if (document.querySelector("[data-once]")) history.replaceState(null, "", location.href);

// Changes `shown` to match `fresh` in place, so that focus, selection, open details and typed text all survive.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh) || shown.nodeName === "TEXTAREA") return;
  if (shown instanceof CharacterData) {
    if (fresh.data.startsWith(shown.data)) shown.appendData(fresh.data.slice(shown.length));
    else shown.data = fresh.data;
    return;
  }
  for (const { name } of [...shown.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const key = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  const isContent = (node) => node instanceof Element || node.data.trim() || !node.parentNode.querySelector(":scope > [id]");
  const spare = Map.groupBy([...shown.childNodes].filter(isContent), key);
  const wanted = [...fresh.childNodes].filter(isContent).map((node) => {
    const kept = spare.get(key(node))?.shift();
    if (kept) patch(kept, node);
    return kept ?? node;
  });
  const stays = new Set(wanted);
  for (const node of [...shown.childNodes]) if (!stays.has(node)) node.remove();
  wanted.forEach((node, index) => {
    if (shown.childNodes[index] !== node) shown.insertBefore(node, shown.childNodes[index] ?? null);
  });
}

// The task's stream only says when to look again. The server does all the rendering, and so all the escaping.
async function follow(live) {
  const stale = document.getElementById("stale");
  const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
  let stream = null;
  let changed = Promise.withResolvers();
  document.addEventListener("visibilitychange", () => changed.resolve());

  while ("running" in live.dataset) {
    // A browser has few connections to a host, so a tab in the background keeps none.
    if (document.hidden || stream?.readyState === EventSource.CLOSED) {
      stream?.close();
      stream = null;
    }
    if (!document.hidden && !stream && live.dataset.events) {
      stream = new EventSource(live.dataset.events);
      stream.onmessage = stream.onerror = () => changed.resolve();
    }
    // Tasks further down the tree have no event in this stream, hence the timer.
    await Promise.race([changed.promise, sleep(3000)]);
    changed = Promise.withResolvers();
    if (document.hidden) continue;

    const began = performance.now();
    try {
      const response = await fetch(live.dataset.page, { redirect: "manual" });
      if (response.type === "opaqueredirect") return location.assign(live.dataset.page); // The session has ended.
      stale.hidden = response.ok;
      if (response.status === 404) break;
      if (response.ok) patch(live, new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live"));
    } catch {
      stale.hidden = false;
    }
    await sleep(stale.hidden ? Math.max(150, 3 * (performance.now() - began)) : 2000);
  }
  stream?.close();
}

const live = document.getElementById("live");
if (live) follow(live);
