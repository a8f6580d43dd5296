import com.google.gson.Gson;
import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.Topic;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Enumeration;
import java.util.List;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Runs the scenario that each line of its input names, with Qpid JMS on its default settings, and
 * prints what it saw as a JSON array. test_jms.py says what that must be.
 */
public final class QpidJms implements AutoCloseable {
  private static final long PATIENCE = 20_000;

  private final JmsConnectionFactory factory;
  private final String name;
  private final List<Connection> connections = new ArrayList<>();
  private final List<Object> seen = new ArrayList<>();
  private final Session session;

  private QpidJms(JmsConnectionFactory factory, String name) throws JMSException {
    this.factory = factory;
    this.name = name;
    session = connect(null, Session.AUTO_ACKNOWLEDGE);
  }

  public static void main(String[] arguments) throws Exception {
    var factory = new JmsConnectionFactory("amqp://" + arguments[0]);
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String name; (name = input.readLine()) != null; ) {
      try (var scenario = new QpidJms(factory, name)) {
        try {
          QpidJms.class.getDeclaredMethod(name).invoke(scenario);
        } catch (ReflectiveOperationException error) {
          error.printStackTrace();
          scenario.seen.add(String.valueOf(error.getCause()));
        }
        System.out.println(new Gson().toJson(scenario.seen));
      }
    }
  }

  private Session connect(String clientId, int mode) throws JMSException {
    Connection connection = factory.createConnection();
    connections.add(connection);
    if (clientId != null) {
      connection.setClientID(clientId);
    }
    connection.start();
    return connection.createSession(mode);
  }

  private void disconnectLatest() throws JMSException {
    connections.remove(connections.size() - 1).close();
  }

  @Override
  public void close() throws JMSException {
    while (!connections.isEmpty()) {
      disconnectLatest();
    }
  }

  /** Each message has its length as a property. */
  private void send(Destination to, String... texts) throws JMSException {
    try (var producer = session.createProducer(to)) {
      for (String text : texts) {
        Message message = session.createTextMessage(text);
        message.setIntProperty("length", text.length());
        producer.send(message);
      }
    }
  }

  private Message take(MessageConsumer consumer) throws JMSException {
    Message message = consumer.receive(PATIENCE);
    seen.add(message.getBody(String.class));
    return message;
  }

  /** It drains the link, so the broker is asked. */
  private void takeRest(MessageConsumer consumer) throws JMSException {
    for (Message message; (message = consumer.receiveNoWait()) != null; ) {
      seen.add(message.getBody(String.class));
    }
  }

  void queue() throws JMSException {
    Queue queue = session.createQueue(name);
    send(queue, "a", "b");
    MapMessage map = session.createMapMessage();
    map.setLong("n", 7);
    session.createProducer(queue).send(map);
    MessageConsumer consumer = session.createConsumer(queue);
    seen.add(take(consumer).getJMSDestination().equals(queue));
    take(consumer);
    seen.add(((MapMessage) consumer.receive(PATIENCE)).getObject("n"));
    takeRest(consumer);
  }

  void redelivery() throws JMSException {
    Queue queue = session.createQueue(name);
    send(queue, "a");
    for (int attempt = 0; attempt < 2; attempt++) {
      MessageConsumer consumer = connect(null, Session.CLIENT_ACKNOWLEDGE).createConsumer(queue);
      Message message = take(consumer);
      seen.add(message.getJMSRedelivered());
      seen.add(message.getIntProperty("JMSXDeliveryCount"));
      if (attempt == 1) {
        message.acknowledge();
      }
      // With credit left, it would get the message again as it gives it up, and fail that too.
      consumer.close();
      disconnectLatest();
    }
    takeRest(session.createConsumer(queue));
  }

  void browser() throws JMSException {
    Queue queue = session.createQueue(name);
    send(queue, "a", "bb", "c");
    for (String selector : new String[] {null, "length = 2"}) {
      try (var browser = session.createBrowser(queue, selector)) {
        for (Enumeration<?> all = browser.getEnumeration(); all.hasMoreElements(); ) {
          seen.add(((Message) all.nextElement()).getBody(String.class));
        }
      }
    }
    take(session.createConsumer(queue));
  }

  void selectors() throws JMSException {
    Queue queue = session.createQueue(name);
    Topic topic = session.createTopic("jms/" + name);
    MessageConsumer subscriber = session.createConsumer(topic, "length > 1 AND JMSPriority = 4");
    send(topic, "a", "bb");
    take(subscriber);
    send(queue, "c", "ddd", "e");
    try (var consumer = session.createConsumer(queue, "length BETWEEN 2 AND 5")) {
      take(consumer);
    }
    MessageConsumer rest = session.createConsumer(queue);
    take(rest);
    take(rest);
  }

  void durableSubscription() throws JMSException {
    Topic topic = session.createTopic("jms/" + name);
    connect(name, Session.AUTO_ACKNOWLEDGE).createDurableConsumer(topic, "kept");
    disconnectLatest();
    send(topic, "while away");
    Session back = connect(name, Session.AUTO_ACKNOWLEDGE);
    try (var consumer = back.createDurableConsumer(topic, "kept")) {
      take(consumer);
    }
    send(topic, "dropped");
    disconnectLatest();
    back = connect(name, Session.AUTO_ACKNOWLEDGE);
    back.unsubscribe("kept");
    MessageConsumer anew = back.createDurableConsumer(topic, "kept");
    send(topic, "anew");
    take(anew);
  }

  void sharedSubscription() throws JMSException {
    Topic topic = session.createTopic("jms/" + name);
    var members = new ArrayList<MessageConsumer>();
    for (int count = 0; count < 2; count++) {
      members.add(connect(null, Session.AUTO_ACKNOWLEDGE).createSharedConsumer(topic, "team"));
    }
    connect(null, Session.AUTO_ACKNOWLEDGE).createSharedDurableConsumer(topic, "lasting");
    disconnectLatest();
    send(topic, "a", "b", "c", "d");
    long deadline = System.currentTimeMillis() + PATIENCE;
    while (seen.size() < 4 && System.currentTimeMillis() < deadline) {
      for (MessageConsumer member : members) {
        takeRest(member);
      }
    }
    seen.sort(null);
    take(session.createSharedDurableConsumer(topic, "lasting"));
  }

  void temporaryDestinations() throws JMSException {
    Queue requests = session.createQueue(name);
    Session server = connect(null, Session.AUTO_ACKNOWLEDGE);
    MessageConsumer incoming = server.createConsumer(requests);
    TemporaryQueue queue = session.createTemporaryQueue();
    for (Destination replies : List.of(queue, session.createTemporaryTopic())) {
      try (var consumer = session.createConsumer(replies)) {
        Message request = session.createTextMessage("ping");
        request.setJMSReplyTo(replies);
        session.createProducer(requests).send(request);
        Message asked = take(incoming);
        Message reply = server.createTextMessage("pong");
        reply.setJMSCorrelationID(asked.getJMSMessageID());
        server.createProducer(null).send(asked.getJMSReplyTo(), reply);
        seen.add(take(consumer).getJMSCorrelationID().equals(request.getJMSMessageID()));
      }
    }
    queue.delete();
  }

  void transaction() throws JMSException {
    try {
      connections.get(0).createSession(Session.SESSION_TRANSACTED);
    } catch (JMSException refusal) {
      seen.add(refusal.getMessage());
    }
    Queue queue = session.createQueue(name);
    send(queue, "still works");
    take(session.createConsumer(queue));
  }
}
