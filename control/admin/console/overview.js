// The upper half of the page: banners, tiles, the topology and the next step. The server judges, and this finds the words.

import { byId, date, duration, element, show } from "./text.js";

/** For each banner: how grave it is, its title, and its sentences. */
const BANNERS = {
  "not-serving": ({ is_paired }) => [
    "bad",
    "Not serving",
    is_paired ? "This node answers no client, and hears no leader that does." : "This node answers no client.",
  ],
  "writes-stopped": ({ checks }) => ["bad", "Writes are stopped", `Reads go on. Writes fail, since ${checks.reason}.`],
  "single-copy": ({ replication, details }) => [
    "warn",
    "Running on a single copy",
    `An operator has allowed this until ${date(replication.single_copy_until)}. Losing this disk loses what is written meanwhile.`,
    details?.drbd.decision &&
      element("span.quote", `${details.drbd.decision.made_by}: ${details.drbd.decision.reason}`),
  ],
  "solo": () => ["warn", "Solo", "No standby can take over. Losing the leader loses what was not fsynced."],
};

const WRITES = {
  "accepted": ["good", "Accepted", "Clients can write here"],
  "stopped": ["bad", "Stopped", "Clients cannot write here"],
  "at-leader": ["plain", "At the leader", "A standby takes no clients"],
  "read-only": ["plain", "Read-only", "A replica takes no writes"],
};

const MODES = {
  connected: ["good", "Connected", "The standby can take over"],
  solo: ["warn", "Solo", "The leader is on its own"],
  active: ["plain", "DRBD", "Each write is checked for copies"],
  standalone: ["plain", "Standalone", "No other node takes over"],
  replica: ["plain", "Replica", "It reads what another has stored"],
};

const TILES = { Serving: serving, Writes: ({ writes }) => WRITES[writes], Copies: copies, Mode: mode };

export function showOverview(state) {
  const banners = state.banners.map((name) => BANNERS[name](state));
  const step = state.next_step;
  showHealth(...(banners[0] ?? (step ? ["warn", "Needs attention"] : ["good", "Healthy"])));
  show("banners", ...banners.map((words) => banner(...words)));
  show("tiles", ...Object.entries(TILES).map(([label, words]) => tile(label, ...words(state))));
  show("nodes", ownNode(state), ...otherNodes(state));
  show("step", ...(step ? advice(step) : [element("p.mark.good.settled", "Nothing to do")]));
  show("note", state.details?.note ?? state.details?.drbd?.error);
}

/** Nothing that the node said earlier stays, since none of it need be true any more. */
export function showSilence() {
  const text =
    "Check that this node runs and can be reached. If it has a peer, open the console there. On this node, run:";
  showHealth("bad", "No answer");
  show("banners", banner("bad", "This node does not answer", "Its state is unknown. The page keeps trying."));
  show("tiles", ...Object.keys(TILES).map((label) => tile(label, "unknown", "Unknown", "No answer")));
  show("nodes", node("bad", "This node", "No answer", "Nothing is known of its peers either"));
  show("step", ...advice({ text, command: "systemctl status --all 'zerofs-fast*'" }));
  show("note");
}

function showHealth(level, words) {
  byId("health").className = `mark ${level}`;
  show("health", words);
  document.title = `${words} · zerofs-fast`;
}

const banner = (level, title, text, more) =>
  element(`div.banner.${level}`, element(`strong.mark.${level}`, title), element("span", text), more);

const tile = (label, level, value, hint) =>
  element(
    "div.card",
    element("h2", label),
    element(`p.value.mark.${level}`, element("span", value)),
    element("p.faint", hint),
  );

const node = (level, name, role, state) =>
  element(`li.${level}`, element("strong", name), element(`span.mark.${level}`, role), element("span.faint", state));

const advice = ({ text, command }) => [element("p", text), element("pre", element("code", command))];

function serving({ serving, writes, details, epoch, failovers, is_paired }) {
  const history = [
    epoch !== null && `Epoch ${epoch}`,
    is_paired && `${failovers} failover${failovers === 1 ? "" : "s"}`,
  ];
  const hint = history.filter(Boolean).join(" · ");
  if (serving) return ["good", details?.node_id ?? "This node", hint];
  if (writes === "at-leader") return ["good", details?.peer.node_id ?? "The other node", hint];
  return ["bad", "Not this node", hint];
}

function copies({ replication: { copies, required, single_copy_until }, ...state }) {
  if (copies === 0) return ["unknown", "Unknown", "This node cannot count them"];
  const possible = state.is_paired ? 2 : state.checks?.disks;
  if (!possible) return ["plain", String(copies), "As safe as its storage"];
  const level = copies < required ? "bad" : copies < possible || single_copy_until ? "warn" : "good";
  return [level, `${copies} of ${possible}`, `Writes need ${required}`];
}

function mode({ mode, role }) {
  return (
    MODES[mode ?? role] ?? ["unknown", "Unknown", role === "starting" ? "This node is starting" : "No leader is heard"]
  );
}

const capital = (word) => word[0].toUpperCase() + word.slice(1);

function ownNode({ role, serving, writes, mode, details }) {
  const name = details?.node_id ?? "This node";
  const prefix = details?.node_id ? "This node · " : "";
  const say = (level, words) => node(level, name, capital(role), capital(prefix + words));
  if (serving && writes === "stopped") return say("warn", "serves only reads");
  if (serving) return say("good", "serves clients");
  if (writes !== "at-leader") return say("bad", "serves nobody");
  return mode === "connected" ? say("good", "ready to take over") : say("warn", "catching up");
}

function otherNodes(state) {
  if (state.is_paired) return [partner(state)];
  if (state.details?.drbd) return state.details.drbd.peers.map(drbdPeer);
  const { checks, replication } = state;
  if (!(checks?.disks > 1)) return [];
  const level = replication.copies < checks.disks ? "warn" : "good";
  const others = checks.disks === 2 ? "1 other disk" : `${checks.disks - 1} other disks`;
  return [node(level, others, `${replication.copies} of ${checks.disks} up to date`, "Counting this node's")];
}

function partner({ details, mode, writes }) {
  const peer = details?.peer;
  const name = peer?.node_id ?? "The other node";
  if (peer && !peer.is_present) return node("bad", name, "Silent", `Last heard ${duration(peer.silent_ms)} ago`);
  if (details && !peer) return node("bad", name, "Silent", "Not heard since this node started");
  const say = (level, otherwise, words) => node(level, name, peer ? capital(peer.role) : otherwise, words);
  if (writes === "at-leader") return say("good", "A copy", "Serves clients");
  if (mode === "connected") return say("good", "A copy", "Has every acknowledged write");
  return mode === "solo" ? say("warn", "No copy", "Cannot take over") : say("unknown", "Unknown", "Not heard to lead");
}

function drbdPeer({ name, role, connection, replication, disk, is_copy, is_tiebreaker }) {
  const kind = is_tiebreaker ? "Tiebreaker" : is_copy ? "A copy" : "No copy";
  if (connection !== "Connected") return node("bad", name, "Not connected", `${kind} · ${connection}`);
  if (is_tiebreaker) return node("good", name, kind, "Has no disk");
  return node(is_copy ? "good" : "warn", name, kind, `${role}, ${disk}, ${replication}`);
}
