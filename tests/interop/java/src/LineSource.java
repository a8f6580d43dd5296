import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A connector that sends each line of `file` to `topic`. Only Connect remembers how far it got. */
public final class LineSource extends SourceConnector {
  private Map<String, String> settings;

  @Override
  public void start(Map<String, String> settings) {
    this.settings = settings;
  }

  @Override
  public void stop() {}

  @Override
  public String version() {
    return "1";
  }

  @Override
  public ConfigDef config() {
    return new ConfigDef();
  }

  @Override
  public Class<? extends Task> taskClass() {
    return Reader.class;
  }

  @Override
  public List<Map<String, String>> taskConfigs(int most) {
    return List.of(settings);
  }

  public static final class Reader extends SourceTask {
    private Map<String, String> source;
    private String topic;
    private int sent;

    @Override
    public void start(Map<String, String> settings) {
      source = Map.of("file", settings.get("file"));
      topic = settings.get("topic");
      var stored = context.offsetStorageReader().offset(source);
      sent = stored == null ? 0 : ((Number) stored.get("lines")).intValue();
    }

    @Override
    public void stop() {}

    @Override
    public String version() {
      return "1";
    }

    @Override
    public List<SourceRecord> poll() throws InterruptedException {
      Thread.sleep(100);
      var records = new ArrayList<SourceRecord>();
      try {
        var lines = Files.readAllLines(Path.of(source.get("file")));
        for (var line : lines.subList(sent, lines.size())) {
          var offset = Map.of("lines", ++sent);
          records.add(new SourceRecord(source, offset, topic, Schema.STRING_SCHEMA, line));
        }
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
      return records;
    }
  }
}
