// Places are `#/view/id?query`, so a reload or a link needs nothing from the server.
export function href(view, id, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const search = given.length ? `?${new URLSearchParams(given)}` : "";
  return `#/${view}${id ? `/${encodeURIComponent(id)}` : ""}${search}`;
}

export function go(...place) {
  location.hash = href(...place);
}

export function here() {
  const [, view, id, search] = location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)/) ?? [];
  return {
    view: view || "overview",
    id: new URLSearchParams(`id=${id ?? ""}`).get("id"), // It forgives a broken escape.
    query: Object.fromEntries(new URLSearchParams(search)),
  };
}
