// Light or dark: the system's choice until the button is pressed.

const root = document.documentElement;
const button = document.getElementById("theme");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : systemIsDark.matches);
const label = () => (button.textContent = isDark() ? "Light theme" : "Dark theme");

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // storage is switched off
  }
}

const saved = stored((storage) => storage.getItem("theme"));
if (saved) root.dataset.theme = saved;
label();
systemIsDark.addEventListener("change", label);
button.addEventListener("click", () => {
  root.dataset.theme = isDark() ? "light" : "dark";
  stored((storage) => storage.setItem("theme", root.dataset.theme));
  label();
});
