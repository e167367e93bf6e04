// Every view's address. All that a view shows follows from its URL.

export function link(path, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const runLink = (id, view = "", params = {}) =>
  link(`/run/${encodeURIComponent(id)}${view && `/${view}`}`, params);

/** `list` is the query of the episode table that it is opened from. */
export const episodeLink = (id, { source, step, task, rollout }, list = null) =>
  runLink(id, "episode", { source, step, task, rollout, list });

export const currentParams = () => Object.fromEntries(new URLSearchParams(location.search));

/** This view, with some of its parameters changed. */
export const changed = (params) => link(location.pathname, { ...currentParams(), page: null, ...params });

export function currentRoute() {
  const [, first, id, view] = location.pathname.split("/");
  if (first !== "run") return { name: first || "runs", params: currentParams() };
  let run = id;
  try {
    run = decodeURIComponent(id);
  } catch {
    // a stray % that was typed by hand stands for itself
  }
  return { name: view || "overview", params: { ...currentParams(), run } };
}
