// The page follows the system's theme until the reader chooses the other.

import { byId, setChildren } from "#page/dom.js";

export function showThemeToggle() {
  const { dataset } = document.documentElement;
  const toggle = byId("theme");
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (dataset.theme ? dataset.theme === "dark" : systemIsDark.matches);
  const updateLabel = () => setChildren(toggle, isDark() ? "Light" : "Dark");
  toggle.addEventListener("click", () => {
    dataset.theme = isDark() ? "light" : "dark";
    updateLabel();
  });
  systemIsDark.addEventListener("change", updateLabel);
  toggle.hidden = false;
  updateLabel();
}
