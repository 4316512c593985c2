// Ask srt's library for the shell line that confines a command. srt.py sends one line of JSON, and
// gets one back. If the settings allow hosts, srt's proxy then runs until standard input ends.

import { once } from "node:events";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

async function confinedLine({ library, settings, hasNetwork, shell, command }) {
  const { SandboxManager, SandboxRuntimeConfigSchema } = await import(pathToFileURL(library));
  const config = SandboxRuntimeConfigSchema.parse(settings);
  if (config.network.allowedDomains.length > 0) {
    await SandboxManager.initialize(config);
  } else {
    // srt restricts the network if there is a list of hosts, even an empty one.
    if (hasNetwork) delete config.network.allowedDomains;
    SandboxManager.updateConfig(config);
  }
  return SandboxManager.wrapWithSandbox(command, shell);
}

const input = createInterface({ input: process.stdin }).on("close", () => process.exit());
process.on("SIGTERM", () => process.exit()); // srt's own handler would only stop the proxy.
const [request] = await once(input, "line");
try {
  console.log(JSON.stringify({ line: await confinedLine(JSON.parse(request)) }));
} catch (error) {
  console.log(JSON.stringify({ error: error.issues?.[0].message ?? error.message }));
}
