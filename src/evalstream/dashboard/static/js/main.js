// Chooses the view for the URL, keeps it up to date, and turns clicks and forms into new URLs.

import { h, update } from "./dom.js";
import { tickClocks } from "./format.js";
import { listenForKeys } from "./keys.js";
import { changed, currentRoute, link } from "./links.js";
import { empty, meter } from "./parts.js";
import { poll } from "./poll.js";
import { compare } from "./views/compare.js";
import { episode } from "./views/episode.js";
import { episodes } from "./views/episodes.js";
import { config, logs } from "./views/files.js";
import { overview } from "./views/overview.js";
import { runs } from "./views/runs.js";

// A view has `ask(params)`, which gives the question and its query, `title` and `render(data, params)`.
// While `follows(data, params)` holds, a reader at the foot of the page stays there as it grows.
// A `wide` view takes the whole window.
const VIEWS = new Map(Object.entries({ runs, compare, overview, episodes, episode, config, logs }));
const TYPING_MS = 250;

const main = document.getElementById("view");
let polling = new AbortController();
let typing = null; // the timer that will put a search box's text in the URL

function show({ arrived = false, scroll = 0 } = {}) {
  polling.abort();
  polling = new AbortController();
  const { name, params } = currentRoute();
  const view = VIEWS.get(name);
  const draw = (...nodes) => {
    update(main, [h("div.view", { "data-key": `${name} ${params.run}` }, nodes)]);
    main.removeAttribute("aria-busy");
  };
  const fail = ({ error }) => draw(empty("This cannot be shown", error, h("a", { href: "/" }, "All runs")));
  if (!view) return fail({ error: "There is no such page." });

  let first = true;
  let followed = false;
  document.body.classList.toggle("wide", Boolean(view.wide));
  const [question, query] = view.ask(params);
  main.setAttribute("aria-busy", "true");
  poll(link(`/api/${question}`, query), polling.signal, {
    connection: (up) => {
      document.getElementById("connection").textContent = up ? "" : "The dashboard is not answering. Trying again…";
    },
    error: fail,
    waiting: ({ doing, progress }) => {
      const bar = progress != null && meter([["scored", progress]], 1, `${Math.round(progress * 100)}%`);
      const notice = h("div.waiting", { role: "status" }, `${doing}…`, bar);
      // A search must leave its box in place.
      if (main.querySelector(".results")) update(main.querySelector(".results"), [notice]);
      else draw(notice);
    },
    data: (data) => {
      const atFoot = innerHeight + scrollY >= document.documentElement.scrollHeight - 80;
      const follows = Boolean(view.follows?.(data, params));
      try {
        draw(view.render(data, params));
      } catch (error) {
        reportError(error);
        fail({ error: String(error) });
      }
      document.title = [view.title, params.run, "evalstream"].filter(Boolean).join(" · ");
      if (first && arrived) {
        if (!main.contains(document.activeElement)) main.focus({ preventScroll: true });
        scrollTo(0, scroll);
      }
      const target = first && !scroll && main.querySelector(".target");
      if (target) target.scrollIntoView();
      else if (first ? follows && !scroll : (follows || followed) && atFoot) scrollTo(0, document.body.scrollHeight);
      [first, followed] = [false, follows];
      return [data.run, data.a, data.b, ...(data.runs ?? [])].some((run) => run?.status === "running" || run?.reading);
    },
  });
}

function stopTyping() {
  clearTimeout(typing);
  typing = null;
}

const search = (box) => go(changed({ [box.name]: box.value }), { replace: true });

function go(url, { replace = false, arrived = false } = {}) {
  stopTyping();
  history.replaceState({ scroll: scrollY }, "");
  history[replace ? "replaceState" : "pushState"](null, "", url);
  show({ arrived });
}

document.addEventListener("click", (event) => {
  if (event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  const ofRow = !String(getSelection()) && event.target.closest("tr")?.querySelector("a.row");
  const anchor = event.target.closest("a") ?? ofRow;
  const href = anchor && anchor.getAttribute("href");
  if (!href?.startsWith("/")) return;
  event.preventDefault();
  go(href, { arrived: !anchor.hasAttribute("data-stay") });
});

document.addEventListener("change", ({ target }) => {
  if (target.nodeName !== "SELECT") return;
  const cleared = target.dataset.clears ? { [target.dataset.clears]: null } : {};
  go(changed({ [target.name]: target.value, ...cleared }));
});

document.addEventListener("input", ({ target }) => {
  if (target.type !== "search") return;
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MS, target);
});

// Once a box has lost the focus, the next poll would reset it to what the URL holds.
document.addEventListener("focusout", ({ target }) => target.type === "search" && typing !== null && search(target));

addEventListener("popstate", ({ state }) => {
  stopTyping();
  show({ arrived: true, scroll: state?.scroll ?? 0 });
});

document.querySelector(".skip").addEventListener("click", (event) => {
  event.preventDefault(); // a fragment would add a step to the history
  main.focus();
});

listenForKeys(main);
setInterval(tickClocks, 1000);
show();
