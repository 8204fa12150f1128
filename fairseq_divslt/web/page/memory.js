// What outlasts a reload. It belongs to one tab, goes when that is closed, and never reaches the server.

const PREFIX = "divslt-live ";

/** Give what was remembered under `key`, or else `otherwise`. */
export function recall(key, otherwise) {
  try {
    return JSON.parse(sessionStorage.getItem(PREFIX + key)) ?? otherwise;
  } catch {
    return otherwise;
  }
}

/** Remember `value` under `key`. Give false if the browser has no room for it, or keeps nothing. */
export function remember(key, value) {
  try {
    sessionStorage.setItem(PREFIX + key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
