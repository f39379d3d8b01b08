"use strict";
// Fetches the page again and copies what differs into this one. An element that is in both stays
// where it is, and so keeps its selection, scroll position and focus.

const INTERVAL_MS = 5000;
const LATE_AFTER_MS = 8000;
const GIVE_UP_AFTER_MS = 20000;
// Without a user name and password, which `fetch` refuses in an address. The browser still sends them.
const ADDRESS = location.origin + location.pathname + location.search;

// The node's clock is never compared with the browser's. Of the browser's two clocks, one may
// pause while the computer sleeps and the other may be set back.
const now = () => [performance.now(), Date.now()];
const since = (then) => Math.max(...now().map((time, clock) => time - then[clock]));

let answered = now();
let asked = now();
let title = document.title;
let isAsking = false;
let failure = null;

// What identifies a node among its siblings. Nodes with the same identity are paired in order.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    return `after ${node.previousElementSibling && identity(node.previousElementSibling)}`;
  }
  return `${node.nodeName} ${node.dataset.key ?? (node.id || node.classList[0])}`;
}

function updateText(shown, text) {
  const selection = getSelection();
  const { anchorNode, anchorOffset, focusNode, focusOffset } = selection;
  const moved = (node, offset) => {
    if (node !== shown) return offset;
    return offset === shown.length ? text.length : Math.min(offset, text.length);
  };
  const ends = [anchorNode, moved(anchorNode, anchorOffset), focusNode, moved(focusNode, focusOffset)];
  const holdsAnEnd = !selection.isCollapsed && ends.includes(shown);
  shown.data = text;
  if (holdsAnEnd) selection.setBaseAndExtent(...ends);
}

function updateAttributes(shown, fresh) {
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

function isInUse(node) {
  return node.contains(document.activeElement) || getSelection().containsNode(node, true);
}

function updateChildren(shown, fresh) {
  const unpaired = new Map();
  for (const child of shown.childNodes) {
    const key = identity(child);
    unpaired.set(key, [...(unpaired.get(key) ?? []), child]);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = unpaired.get(identity(child))?.shift();
    if (kept) update(kept, child);
    return kept ?? child;
  });
  for (const child of [...unpaired.values()].flat()) child.remove();
  // Moving a node would end its selection or focus, so the others move around one that is in use.
  let next = shown.firstChild;
  for (const child of wanted) {
    if (child === next || (child.parentNode === shown && isInUse(child))) next = child.nextSibling;
    else shown.insertBefore(child, next);
  }
}

function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) return updateText(shown, fresh.data);
  updateAttributes(shown, fresh);
  updateChildren(shown, fresh);
}

// Returns why the page could not be updated, or null.
async function fetchAndUpdate() {
  let text;
  try {
    const response = await fetch(ADDRESS, { signal: AbortSignal.timeout(GIVE_UP_AFTER_MS) });
    text = await response.text();
    if (!response.ok) return `The agent is unreachable (HTTP ${response.status}).`;
  } catch (error) {
    return error.name === "TypeError" ? "The agent is unreachable." : "The agent does not answer.";
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  const fresh = page.getElementById("vramscope");
  if (!fresh) return "The agent is unreachable: something else answers at its address.";
  const shown = document.getElementById("vramscope");
  // Another release's markup needs that release's script and style.
  if (fresh.dataset.assets !== shown.dataset.assets) location.reload();
  else update(shown, fresh);
  title = page.title;
  answered = now();
  return null;
}

function inWords(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  const minutes = Math.floor(seconds / 60);
  if (minutes < 1) return `${seconds} s`;
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function showAge() {
  const age = since(answered);
  const isOld = failure !== null || age > LATE_AFTER_MS;
  const isLate = isAsking && since(asked) > LATE_AFTER_MS - INTERVAL_MS;
  const reason = failure ?? (isLate ? "The agent does not answer." : "Updating.");
  document.documentElement.className = isOld ? "old" : "current";
  document.title = isOld ? `Out of date · ${title}` : title;
  const [why, howOld] = document.getElementById("age").children;
  // A screen reader announces each change of the reason.
  if (why.textContent !== reason) why.textContent = reason;
  howOld.textContent = `These figures are ${inWords(age)} old.`;
}

async function ask() {
  if (isAsking || document.hidden) return;
  [isAsking, asked] = [true, now()];
  showAge();
  try {
    failure = await fetchAndUpdate();
  } finally {
    isAsking = false;
  }
  showAge();
}

showAge();
document.addEventListener("visibilitychange", ask);
setInterval(ask, INTERVAL_MS);
setInterval(showAge, 1000);
