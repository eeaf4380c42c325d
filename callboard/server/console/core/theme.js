// Light or dark: the system's, until a person chooses.
const CHOICE = "callboard.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(CHOICE) ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(CHOICE) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(CHOICE);
  else localStorage.setItem(CHOICE, next);
  applyTheme();
}
