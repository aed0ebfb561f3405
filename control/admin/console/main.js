// Asks the node for its state once a second, and keeps the admin token.

import { showActivity } from "./activity.js";
import { History } from "./history.js";
import { showOverview, showSilence } from "./overview.js";
import { byId, duration, show } from "./text.js";

const PERIOD_MS = 1_000;
/** A frozen node accepts connections and then says nothing. */
const PATIENCE_MS = 3_000;
const TOKEN_KEY = "admin-token";

const ACCESS = {
  admin: null,
  anonymous: "Names and peers' states need the admin token.",
  refused: "That is not this node's admin token.",
  disabled: "For names and peers' states, start the server with ZEROFS_ADMIN_TOKEN.",
};

const history = new History();
/** The last answer, or null if the last question got none. */
let state = null;
let answeredAt = null;
/** Aborting it calls off the question under way, and the next one. */
let round = new AbortController();

async function ask(signal) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  // A header cannot hold every character. No real token has the others, so the server refuses what is left.
  const headers = token ? { Authorization: `Bearer ${token.replace(/[^!-~]/g, " ? ")}` } : {};
  const response = await fetch("console/state", {
    headers,
    signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]),
  });
  if (!response.ok) throw new Error(`the answer was ${response.status}`);
  return response.json();
}

async function poll() {
  round.abort();
  round = new AbortController();
  const { signal } = round;
  try {
    const answer = await ask(signal);
    if (signal.aborted) return;
    accept(answer);
  } catch {
    // That includes an answer that cannot be shown, as from another release.
    if (signal.aborted) return;
    accept(null);
  }
  setTimeout(() => signal.aborted || poll(), PERIOD_MS);
}

function accept(answer) {
  state = answer;
  history.record(state, Date.now());
  if (state) showOverview(state);
  else showSilence();
  showActivity(state, history, Date.now());
  if (state) showAccess(state.access);

  if (state) answeredAt = new Date();
  const last = answeredAt && `Last answer at ${answeredAt.toLocaleTimeString()}`;
  show("updated", last, state && ` · up for ${duration(state.uptime_ms)}`);
}

function showAccess(access) {
  byId("unlock").hidden = access !== "anonymous" && access !== "refused";
  byId("lock").hidden = access !== "admin";
  byId("token").ariaInvalid = String(access === "refused");
  byId("access").className = access === "refused" ? "mark bad" : "faint";
  show("access", ACCESS[access]);
}

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN_KEY, byId("token").value.trim());
  byId("token").value = "";
  poll();
});

byId("lock").addEventListener("click", () => {
  sessionStorage.removeItem(TOKEN_KEY);
  poll();
});

byId("timed").addEventListener("change", () => showActivity(state, history, Date.now()));

// A browser slows or stops a hidden page, so what that shows on its return may be old.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  if (Date.now() - answeredAt > PERIOD_MS + PATIENCE_MS) showSilence();
  poll();
});

poll();
