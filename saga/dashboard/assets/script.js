"use strict";
// Comforts only: every page works without them.
const root = document.documentElement;
root.classList.add("script");
try { root.dataset.theme = localStorage.getItem("sagabus-theme") ?? ""; } catch { /* storage is off */ }

addEventListener("keydown", event => {
  const search = document.getElementById("q");
  if (search && event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});

addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme")?.addEventListener("click", () => {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = dark ? "light" : "dark";
    try { localStorage.setItem("sagabus-theme", root.dataset.theme); } catch { /* storage is off */ }
  });

  const live = document.getElementById("live"), content = document.getElementById("content");
  if (!live) return;
  let paused = false;
  const say = state => { live.textContent = live.dataset.state = state; };
  live.addEventListener("click", () => say((paused = !paused) ? "Paused" : "Live"));
  // Nothing moves under someone who is reading, selecting or about to press.
  const busy = () => paused || document.hidden || content.querySelector("details[open], :focus-visible, .button:hover") ||
    String(getSelection()) && content.contains(getSelection().anchorNode);
  const refresh = async () => {
    try {
      if (busy()) return paused || say("Waiting");
      const response = await fetch(location.href);
      if (!response.ok) throw new Error(response.statusText);
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("content");
      if (busy()) return;
      content.replaceChildren(...fresh.childNodes);
      say("Live");
    } catch {
      say("Offline");
    } finally {
      setTimeout(refresh, document.querySelector("[role=status]") && performance.now() < 10000 ? 1000 : 5000);
    }
  };
  setTimeout(refresh, document.querySelector("[role=status]") ? 700 : 5000);
});
