// Keeps each rating or report in the browser's storage until the server has answered it, so that it outlasts a
// reload or a crash. A browser that allows no storage still warns before the page is left.

const PREFIX = `unsent ${location.pathname} `;

function withStorage(action) {
  try {
    return action(localStorage);
  } catch {
    return undefined;
  }
}

/** Store `request`, which is {path, body}. */
export function keep(request) {
  withStorage((storage) => storage.setItem(PREFIX + request.body.ticket, JSON.stringify(request)));
}

/** Forget `request`, which the server has answered, but not a newer one that another tab has put in its place. */
export function drop(request) {
  const key = PREFIX + request.body.ticket;
  withStorage((storage) => storage.getItem(key) === JSON.stringify(request) && storage.removeItem(key));
}

/** Give a request of this rater's that is still unanswered, if there is one. */
export function unsent() {
  return withStorage((storage) => {
    const key = Object.keys(storage).find((name) => name.startsWith(PREFIX));
    return key && JSON.parse(storage.getItem(key));
  });
}
