// Calls the broker. Paths are relative, so the page also works under a proxy's prefix.

const PATIENCE_MS = 10_000;

export async function request(path, options) {
  // An address with a password in it may be visited, but not fetched.
  const url = new URL(`v1/${path}`, location.origin + location.pathname);
  const response = await fetch(url, options).catch(() => {
    throw new Error("the broker does not answer");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `the broker answered ${response.status}`);
}

export async function get(path) {
  return (await request(path, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
}

export async function post(path, body) {
  const headers = { "content-type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** The values of a response that is one JSON value a line, as many at a time as have come. */
export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await reader.read();
    if (done) return;
    const whole = (rest + value).split("\n");
    rest = whole.pop();
    yield whole.map((line) => JSON.parse(line));
  }
}
