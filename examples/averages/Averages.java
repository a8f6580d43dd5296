import static java.nio.charset.StandardCharsets.UTF_8;

import java.math.BigDecimal;
import java.math.MathContext;
import java.time.Duration;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.regex.Pattern;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Window;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;

/**
 * Averages each sensor's readings by the minute, exactly once: see docs/stream-processing.md.
 * Each argument is a Kafka Streams setting, as NAME=VALUE.
 */
public final class Averages {
  private static final TimeWindows MINUTES =
      TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1));
  private static final Pattern NUMBER = Pattern.compile("-?\\d{1,18}(\\.\\d{1,18})?");

  /** The sum is a decimal, so that no rounding builds up. */
  record Total(long count, BigDecimal sum) {
    static final Total NONE = new Total(0, BigDecimal.ZERO);
    static final Serde<Total> SERDE =
        Serdes.serdeFrom(
            (topic, total) -> (total.count + " " + total.sum).getBytes(UTF_8),
            (topic, bytes) -> bytes == null ? null : parse(new String(bytes, UTF_8)));

    static Total parse(String stored) {
      var parts = stored.split(" ");
      return new Total(Long.parseLong(parts[0]), new BigDecimal(parts[1]));
    }

    Total plus(String reading) {
      return new Total(count + 1, sum.add(new BigDecimal(reading)));
    }

    String toJson(Window window) {
      var average = sum.divide(BigDecimal.valueOf(count), MathContext.DECIMAL64);
      return "{\"minute\":\"%s\",\"count\":%s,\"sum\":%s,\"average\":%s}"
          .formatted(window.startTime(), count, sum, average);
    }
  }

  /** A result would otherwise inherit the headers of its last reading, the id among them. */
  static final class SetHeaders extends ContextualFixedKeyProcessor<String, String, String> {
    @Override
    public void process(FixedKeyRecord<String, String> result) {
      var headers =
          new RecordHeaders()
              .add("mq.qos", "2".getBytes(UTF_8))
              .add("content-type", "application/json".getBytes(UTF_8));
      context().forward(result.withHeaders(headers));
    }
  }

  static Topology topology() {
    var builder = new StreamsBuilder();
    builder.stream("readings", Consumed.with(Serdes.String(), Serdes.String()))
        .filter((sensor, reading) -> reading != null && NUMBER.matcher(reading).matches())
        .groupByKey()
        .windowedBy(MINUTES)
        .aggregate(
            () -> Total.NONE,
            (sensor, reading, total) -> total.plus(reading),
            Materialized.with(Serdes.String(), Total.SERDE))
        .toStream()
        .map((windowed, total) -> KeyValue.pair(windowed.key(), total.toJson(windowed.window())))
        .processValues(SetHeaders::new)
        .to("averages", Produced.with(Serdes.String(), Serdes.String()));
    return builder.build();
  }

  public static void main(String[] arguments) throws InterruptedException {
    var settings = new Properties();
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, "averages");
    settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, "127.0.0.1:9092");
    settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
    settings.put(StreamsConfig.ENABLE_METRICS_PUSH_CONFIG, false);
    for (var argument : arguments) {
      var setting = argument.split("=", 2);
      if (setting.length != 2) {
        System.err.println("expected NAME=VALUE, and got " + argument);
        System.exit(2);
      }
      settings.put(setting[0], setting[1]);
    }

    var streams = new KafkaStreams(topology(), settings);
    var failed = new CountDownLatch(1);
    streams.setStateListener(
        (state, previous) -> {
          if (state == KafkaStreams.State.ERROR) {
            failed.countDown();
          }
        });
    Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
    streams.start();
    failed.await();
    System.exit(1);
  }
}
