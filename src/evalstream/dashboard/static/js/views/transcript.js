// An episode's calls in order: what was new in each request, and the reply with its reasoning and tool calls.

import { h } from "../dom.js";
import { clock, duration, plural, whole } from "../format.js";
import { chip, fold } from "../parts.js";

const LONG = 6000; // characters; a browser lays out nothing of a closed fold
const COLOURS = 6;
// A remote image would tell its host who is looking, so only one that the record holds is drawn.
const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;
const USUAL_ENDINGS = ["stop", "tool_calls", "end_turn"];

export const conversationOf = ({ seat, trace }) => `${seat} ${trace}`;

export function text(content, kind) {
  const block = (part) => h("div.text", { class: kind, dir: "auto" }, part);
  if (content.length < LONG * 1.5) return block(content);
  const cut = LONG + /[\udc00-\udfff]/.test(content[LONG]); // never between the halves of a character
  const rest = content.slice(cut);
  return [block(content.slice(0, cut)), fold("rest", `${whole(rest.length)} more characters`, block(rest))];
}

export function transcript(calls, seats, live) {
  const names = Object.keys(seats);
  return calls.map((call, index) => {
    const seat = seats[call.seat];
    const opens = index === 0 || conversationOf(calls[index - 1]) !== conversationOf(call);
    return h(
      "article.call",
      { "data-key": call.id, tabindex: -1, class: `series-${Math.max(0, names.indexOf(call.seat)) % COLOURS}` },
      opens && h("h3.seat", call.seat, seat && h("span.quiet", seat.role === call.seat ? seat.model : `${seat.role}, ${seat.model}`)),
      call.kept != null && h("p.aside", `This request keeps ${plural(call.kept, "earlier message")}, and drops the rest.`),
      call.tools && fold("tools", "Tools offered", text(call.tools, "code")),
      call.messages.map(message),
      call.reply ? reply(call) : pending(call, live),
    );
  });
}

const entry = (kind, role, ...content) => h("div.message", { class: kind }, h("div.role", role), h("div.body", content));

function message({ role, content, tool_calls }) {
  const parts = Array.isArray(content) ? content : [content ?? ""];
  const calls = tool_calls && text(JSON.stringify(tool_calls, null, 2), "code");
  return entry("sent", String(role), parts.map((one) => part(one, role === "tool" && "code")), calls);
}

function part(one, kind) {
  if (typeof one === "string") return text(one, kind);
  if (typeof one?.text === "string") return text(one.text, kind);
  const url = one?.image_url?.url;
  if (typeof url === "string" && INLINE_IMAGE.test(url)) return h("img", { src: url, alt: "An image in the prompt" });
  return text(JSON.stringify(one, null, 2), "code");
}

function reply({ seat, reply: { text: said, reasoning, finish, tool_uses }, usage, seconds, rejected }) {
  const tokens = `${whole(usage.prompt_tokens)} in, ${whole(usage.completion_tokens)} out`;
  return entry(
    rejected ? "reply rejected" : "reply",
    seat,
    reasoning && h("div.reasoning", fold("reasoning", "Reasoning", text(reasoning), reasoning.length < 600 || !said)),
    said ? text(said) : !tool_uses.length && h("p.aside", "The reply has no text."),
    tool_uses.map(toolUse),
    h(
      "div.cost",
      rejected && chip("rejected", "warn"),
      finish && !USUAL_ENDINGS.includes(finish) && chip(`ended by ${finish}`, "warn"),
      `${duration(seconds)} · ${tokens}`,
    ),
  );
}

function toolUse({ name, arguments: given, result }) {
  const output = result.limit ? `Cut off by a limit: ${result.limit}` : result.content;
  return h(
    "div.tool",
    { class: result.ok === false && "broken" },
    h("div.use", h("strong", name), h("div.arguments", toolArguments(given))),
    output != null && h("div.output", text(typeof output === "string" ? output : JSON.stringify(output), "code")),
  );
}

/** A script in an argument is unreadable with its newlines escaped. Anything else shows as the model wrote it. */
function toolArguments(given) {
  try {
    const parsed = JSON.parse(given);
    const entries = parsed.constructor === Object ? Object.entries(parsed) : [];
    if (entries.length && entries.every(([, value]) => typeof value === "string")) {
      return entries.map(([name, value]) => h("div.argument", h("span.quiet", name), h("div", text(value, "code"))));
    }
  } catch {
    // not JSON, which the tool's error will say
  }
  return text(given, "code");
}

/** A request is announced once it has waited a second. */
const pending = ({ seat, at }, live) =>
  live
    ? entry("reply pending", seat, h("p.working", "Waiting for the reply", clock("elapsed", at - 1)))
    : entry("reply unanswered", seat, h("p.aside", "No reply came."));
