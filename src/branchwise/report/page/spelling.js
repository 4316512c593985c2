// Gives equal states one spelling, whatever their spacing, order of keys, quotes or form of numbers.
// It reads JSON, and Python's literals. Any other text is a string.
function spellingOf(text) {
  const TOKEN = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"',:()[\]{}]+|\S/g;
  const NUMBER = /^[+-]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?$/i;
  const WORDS = new Map([["true", true], ["True", true], ["false", false], ["False", false], ["null", null], ["None", null]]);
  const BRACKETS = new Map([["(", "["], [")", "]"]]);
  const isQuoted = (token) => /^["']./s.test(token);
  const requoted = (part) => (part === '"' ? '\\"' : part === "\\'" ? "'" : part);
  const unquoted = (token) => JSON.parse(`"${token.slice(1, -1).replace(/\\.|"/g, requoted)}"`);
  // Whole numbers keep all their digits, which a float cannot hold.
  const number = (token) => (/^[+-]?\d+$/.test(token) ? BigInt(token) : Number.isInteger(+token) ? BigInt(+token) : +token);

  // Numbers become strings too, so each kind of value starts with a letter of its own.
  function asJson(token, place, tokens) {
    if (tokens[place + 1] === ":") return JSON.stringify(isQuoted(token) ? unquoted(token) : token);
    if (isQuoted(token)) return JSON.stringify(`s${unquoted(token)}`);
    if (NUMBER.test(token)) return `"n${number(token)}"`;
    if (WORDS.has(token)) return String(WORDS.get(token));
    if (token === "," && /^[)\]}]$/.test(tokens[place + 1])) return "";
    return BRACKETS.get(token) ?? token;
  }

  const isObject = (value) => value && typeof value === "object" && !Array.isArray(value);
  const sorted = (_, value) => (isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value);
  const trimmed = text.trim(), plain = JSON.stringify(`s${trimmed}`);
  if (!(/^["'([{]/.test(trimmed) || NUMBER.test(trimmed) || WORDS.has(trimmed))) return plain;
  try {
    return JSON.stringify(JSON.parse(trimmed.match(TOKEN).map(asJson).join(" "), sorted));
  } catch {
    return plain;
  }
}
