// An episode's calls in order: what was new in each request, and the reply with its reasoning and tool calls.

import { h } from "../dom.js";
import { brief, clock, duration, plural, whole } from "../format.js";
import { changed } from "../links.js";
import { chip, fold, table } from "../parts.js";
import { text } from "../text.js";

const COLOURS = 6;
// A remote image would tell its host who is looking, so only one that the record holds is drawn.
const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;
const USUAL_ENDINGS = ["stop", "tool_calls", "end_turn"];

export const conversationOf = ({ seat, trace }) => `${seat} ${trace}`;

/** `target` is the id of the turn that the URL names. */
export function transcript(calls, seats, live, target) {
  const names = Object.keys(seats);
  return calls.map((call, index) => {
    const seat = seats[call.seat];
    const opens = index === 0 || conversationOf(calls[index - 1]) !== conversationOf(call);
    return h(
      "article.call",
      { "data-key": call.id, tabindex: -1, class: `series-${Math.max(0, names.indexOf(call.seat)) % COLOURS}${call.id === target ? " target" : ""}` },
      opens && h("h3.seat", call.seat, seat && h("span.quiet", seat.role === call.seat ? seat.model : `${seat.role}, ${seat.model}`)),
      call.kept != null && h("p.aside", `This request keeps ${plural(call.kept, "earlier message")}, and drops the rest.`),
      call.tools && fold("tools", "Tools offered", text(call.tools, "code")),
      call.messages.map(message),
      call.reply ? reply(call, index + 1) : pending(call, live),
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
  if (typeof one === "string" || one?.blocks) return text(one, kind);
  if (typeof one?.text === "string") return text(one.text, kind);
  const url = one?.image_url?.url;
  if (typeof url === "string" && INLINE_IMAGE.test(url)) return h("img", { src: url, alt: "An image in the prompt" });
  return text(JSON.stringify(one, null, 2), "code");
}

function reply({ id, seat, reply: { text: said, reasoning, finish, tool_uses, likelihoods }, usage, seconds, rejected }, number) {
  const tokens = `${whole(usage.prompt_tokens)} in, ${whole(usage.completion_tokens)} out`;
  return entry(
    rejected ? "reply rejected" : "reply",
    seat,
    reasoning && h("div.reasoning", fold("reasoning", "Reasoning", text(reasoning), JSON.stringify(reasoning).length < 600 || !said)),
    likelihoods ? likelihoodTable(likelihoods) : said ? text(said) : !tool_uses.length && h("p.aside", "The reply has no text."),
    tool_uses.map(toolUse),
    h(
      "div.cost",
      rejected && chip("rejected", "warn"),
      finish && !USUAL_ENDINGS.includes(finish) && chip(`ended by ${finish}`, "warn"),
      h("a", { href: changed({ turn: id }), "data-stay": true }, `turn ${number}`),
      ` · ${duration(seconds)} · ${tokens}`,
    ),
  );
}

function likelihoodTable(likelihoods) {
  const highest = Math.max(...likelihoods.map(({ logprob }) => logprob));
  const row = ({ continuation, logprob, tokens, greedy }) =>
    h(
      "tr",
      h("td.prose", text(continuation)),
      h("td", logprob === highest && chip("likeliest", "accent"), greedy && chip("greedy")),
      h("td.number", brief(logprob)),
      h("td.number", whole(tokens)),
    );
  return table(["Continuation", " ", "#Log-probability", "#Tokens"], likelihoods.map(row), "likelihoods");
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
