// Loads a page's styles and modules, and tries again until all have come. hosting.py writes this script into the
// page's <script data-start="MODULE" data-styles="SHEET ...">, so that it cannot itself fail to load.
//
// The page has an element #loading, which goes once the module's `start()` has resolved. A slow attempt may finish
// beside a later one, so a module must do nothing when it is imported: only one `start` is called.
(async ({ start, styles }) => {
  const PATIENCE_MS = 8000;
  const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
  const loading = document.getElementById("loading");

  async function load(prefix) {
    const links = styles.split(" ").map((name) => Object.assign(document.createElement("link"), { rel: "stylesheet", href: prefix + name }));
    const styled = links.map((link) => new Promise((onload, onerror) => Object.assign(link, { onload, onerror })));
    document.head.append(...links);
    const [module] = await Promise.all([import(prefix + start), ...styled]);
    return { module, links };
  }

  // A browser never asks again for a module that has failed, so each further attempt has addresses of its own.
  const attempts = [load("./")];
  for (let count = 1; ; count++) {
    const first = Promise.any(attempts).catch(() => sleep(Math.min(1000 * count, PATIENCE_MS)));
    const page = await Promise.race([first, sleep(PATIENCE_MS * count)]);
    if (page) {
      document.querySelectorAll("link[rel=stylesheet]").forEach((link) => page.links.includes(link) || link.remove());
      await page.module.start();
      return loading.remove();
    }
    loading.textContent = "Loading… The server does not answer. Keep this page open, and it will go on trying.";
    attempts.push(load(`./again/${count}/`));
  }
})(document.currentScript.dataset);
