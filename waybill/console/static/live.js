// Keeps a task's page up to date.

// Changes `shown` to match `fresh` in place, so that focus, selection, open details and typed text all survive.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh) || shown.nodeName === "TEXTAREA" || shown.hasAttribute?.("data-fixed")) return;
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

const typedIn = (live) => [...live.querySelectorAll("textarea, [name=reason]")].filter((field) => field.value);

// A form goes when the task moves on, and what was being typed in it is then shown in a note.
function update(live, html) {
  const typed = typedIn(live);
  patch(live, new DOMParser().parseFromString(html, "text/html").getElementById("live"));
  const lost = typed.filter((field) => !field.isConnected).map((field) => field.value);
  if (lost.length) document.dispatchEvent(new CustomEvent("orphaned", { detail: lost }));
}

function leave(live) {
  const page = new URL(live.dataset.page, location);
  if (typedIn(live).length) page.searchParams.set("done", "unsent");
  location.assign(page);
}

// A page that has sent a form is about to be replaced. It must not take its own decision for somebody else's.
let sentAt = 0;
addEventListener("submit", (event) => event.defaultPrevented || (sentAt = Date.now()));
const isSending = () => Date.now() - sentAt < 10_000;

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
      const response = await fetch(live.dataset.page, { redirect: "manual", headers: { "Waybill-Poll": "1" } });
      if (isSending()) continue;
      if (response.type === "opaqueredirect") return leave(live); // The session has ended, or somebody has decided.
      stale.hidden = response.ok;
      if (response.status === 404) break;
      if (response.ok) update(live, await response.text());
    } catch {
      stale.hidden = false;
    }
    await sleep(stale.hidden ? Math.max(150, 3 * (performance.now() - began)) : 2000);
  }
  stream?.close();
}

const live = document.getElementById("live");
if (live) follow(live);
