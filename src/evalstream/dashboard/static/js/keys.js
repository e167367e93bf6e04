// Shortcuts. Each only reaches something that Tab and Enter reach too.

export function listenForKeys(main) {
  const press = (selector) => () => main.querySelector(selector)?.click();
  const actions = new Map([
    ["j", () => step(main, +1)],
    ["k", () => step(main, -1)],
    ["[", press("a[rel=prev]")],
    ["]", press("a[rel=next]")],
    ["u", press("a[rel=up]")],
    ["m", press("a[rel=alternate]")],
    ["/", () => main.querySelector("input[type=search]")?.focus()],
    ["t", () => document.getElementById("theme").click()],
  ]);
  document.addEventListener("keydown", (event) => {
    // Many layouts need AltGr, which may count as Ctrl and Alt, for the brackets.
    if (event.metaKey || (event.ctrlKey && !event.altKey)) return;
    if (event.target.matches("input, select")) {
      if (event.key === "Escape" || (event.key === "Enter" && event.target.type === "search")) {
        event.preventDefault();
        main.focus({ preventScroll: true });
      }
    } else if (actions.has(event.key)) {
      event.preventDefault();
      actions.get(event.key)();
    }
  });
}

function step(main, direction) {
  const stops = [...main.querySelectorAll("a.row, .call")];
  const at = stops.findIndex((stop) => stop.contains(document.activeElement));
  stops[Math.min(stops.length - 1, Math.max(0, at + direction))]?.focus();
}
