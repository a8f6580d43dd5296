// Numbers as people read them.

const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${rounded.format(value)} ${units[unit]}`;
}

export const count = (value) => (value == null ? "–" : plain.format(value));
export const rate = (value) => `${brief.format(value)}/s`;
export const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
export const micros = (value) => scaled(value, 1000, ["µs", "ms", "s"]);
export const percent = (fraction) => `${+(fraction * 100).toFixed(1)}%`;
export const clock = (millis) => new Date(millis).toLocaleTimeString("en", { hourCycle: "h23" });
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const PROTOCOLS = { mqtt: "MQTT", kafka: "Kafka", amqp: "AMQP" };

export function span(seconds) {
  const [days, hours, minutes] = [86400, 3600, 60].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${seconds} s`;
}
