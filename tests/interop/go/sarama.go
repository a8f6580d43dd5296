package main

import (
	"context"
	"maps"
	"slices"

	"github.com/IBM/sarama"
)

// ibm is IBM/sarama.
type ibm struct{ address string }

func (s ibm) brokers() []string { return []string{s.address} }

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // A SyncProducer demands it.
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	return config
}

func outgoing(topic string, key, value, unit []byte) *sarama.ProducerMessage {
	return &sarama.ProducerMessage{
		Topic:   topic,
		Key:     sarama.ByteEncoder(key),
		Value:   sarama.ByteEncoder(value),
		Headers: []sarama.RecordHeader{{Key: []byte("unit"), Value: unit}},
	}
}

func (s ibm) produce(c command) {
	producer := must(sarama.NewSyncProducer(s.brokers(), saramaConfig()))
	var messages []*sarama.ProducerMessage
	for _, r := range c.Records {
		messages = append(messages, outgoing(c.Topic, []byte(r.Key), []byte(r.Value), []byte(r.Unit)))
	}
	check(producer.SendMessages(messages))
	check(producer.Close())
}

func (s ibm) administer(c command) fields {
	admin := must(sarama.NewClusterAdmin(s.brokers(), saramaConfig()))
	defer admin.Close()
	switch c.Do {
	case "create":
		detail := sarama.TopicDetail{NumPartitions: c.Partitions, ReplicationFactor: -1}
		check(admin.CreateTopic(c.Topic, &detail, false))
	case "grow":
		check(admin.CreatePartitions(c.Topic, c.Partitions, nil, false))
	case "configure":
		change := map[string]sarama.IncrementalAlterConfigsEntry{c.Name: {Value: &c.Value}}
		check(admin.IncrementalAlterConfig(sarama.TopicResource, c.Topic, change, false))
	case "describe":
		answer := fields{"partitions": len(must(admin.DescribeTopics([]string{c.Topic}))[0].Partitions)}
		resource := sarama.ConfigResource{Type: sarama.TopicResource, Name: c.Topic}
		for _, config := range must(admin.DescribeConfig(resource)) {
			if config.Name == c.Name {
				answer["value"] = config.Value
			}
		}
		return answer
	case "delete":
		check(admin.DeleteTopic(c.Topic))
	case "list":
		return fields{"topics": slices.Collect(maps.Keys(must(admin.ListTopics())))}
	}
	return nil
}

// member reports its partitions, and gives each message to `handle`.
type member struct {
	topic  string
	handle func(sarama.ConsumerGroupSession, *sarama.ConsumerMessage)
}

func (m member) Setup(session sarama.ConsumerGroupSession) error {
	report("assigned", fields{"partitions": session.Claims()[m.topic]})
	return nil
}

func (m member) Cleanup(session sarama.ConsumerGroupSession) error {
	report("revoked", fields{"partitions": session.Claims()[m.topic]})
	return nil
}

func (m member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		m.handle(session, message)
	}
	return nil
}

func (s ibm) join(running context.Context, group string, config *sarama.Config, m member) {
	consumer := must(sarama.NewConsumerGroup(s.brokers(), group, config))
	for running.Err() == nil {
		check(consumer.Consume(running, []string{m.topic}, m))
	}
	check(consumer.Close())
}

func (s ibm) relay(c command) {
	config := saramaConfig()
	config.Producer.Transaction.ID = c.Group
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1
	config.Consumer.Offsets.AutoCommit.Enable = false
	producer := must(sarama.NewSyncProducer(s.brokers(), config))
	check(producer.BeginTxn())
	running, stop := context.WithCancel(context.Background())
	defer stop()
	left := c.Count
	relayOne := func(_ sarama.ConsumerGroupSession, m *sarama.ConsumerMessage) {
		if left == 0 {
			return
		}
		_, _, err := producer.SendMessage(outgoing(c.Target, m.Key, m.Value, m.Headers[0].Value))
		check(err)
		if left--; left > 0 {
			return
		}
		check(producer.AddMessageToTxn(m, c.Group, nil))
		if c.Commit {
			check(producer.CommitTxn())
		} else {
			check(producer.AbortTxn())
		}
		stop()
	}
	s.join(running, c.Group, config, member{c.Topic, relayOne})
	check(producer.Close())
}

func (s ibm) consume(running context.Context, c command) {
	config := saramaConfig()
	if c.Committed {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	show := func(session sarama.ConsumerGroupSession, m *sarama.ConsumerMessage) {
		session.MarkMessage(m, "")
		reportRecord(m.Key, m.Value, m.Headers[0].Value)
	}
	s.join(running, c.Group, config, member{c.Topic, show})
}
