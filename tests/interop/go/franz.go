package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// franz is twmb/franz-go.
type franz struct{ address string }

func (f franz) options(more ...kgo.Opt) []kgo.Opt {
	return append(more, kgo.SeedBrokers(f.address), kgo.DisableClientMetrics())
}

func (f franz) produce(c command) {
	client := must(kgo.NewClient(f.options()...))
	defer client.Close()
	var records []*kgo.Record
	for _, each := range c.Records {
		headers := []kgo.RecordHeader{{Key: "unit", Value: []byte(each.Unit)}}
		records = append(records, &kgo.Record{
			Topic: c.Topic, Key: []byte(each.Key), Value: []byte(each.Value), Headers: headers,
		})
	}
	check(client.ProduceSync(context.Background(), records...).FirstErr())
}

func (f franz) administer(c command) fields {
	ctx := context.Background()
	admin := must(kadm.NewOptClient(f.options()...))
	defer admin.Close()
	switch c.Do {
	case "create":
		must(admin.CreateTopic(ctx, c.Partitions, -1, nil, c.Topic))
	case "grow":
		check(must(admin.UpdatePartitions(ctx, int(c.Partitions), c.Topic)).Error())
	case "configure":
		change := []kadm.AlterConfig{{Name: c.Name, Value: &c.Value}}
		check(must(admin.AlterTopicConfigs(ctx, change, c.Topic))[0].Err)
	case "describe":
		answer := fields{"partitions": len(must(admin.ListTopics(ctx, c.Topic))[c.Topic].Partitions)}
		for _, config := range must(admin.DescribeTopicConfigs(ctx, c.Topic))[0].Configs {
			if config.Key == c.Name {
				answer["value"] = config.Value
			}
		}
		return answer
	case "delete":
		must(admin.DeleteTopic(ctx, c.Topic))
	case "list":
		return fields{"topics": must(admin.ListTopics(ctx)).Names()}
	}
	return nil
}

func (f franz) relay(c command) {
	ctx := context.Background()
	session := must(kgo.NewGroupTransactSession(f.options(
		kgo.TransactionalID(c.Group), kgo.ConsumerGroup(c.Group), kgo.ConsumeTopics(c.Topic),
	)...))
	defer session.Close()
	var copies []*kgo.Record
	for len(copies) < c.Count {
		fetches := session.PollRecords(ctx, c.Count-len(copies))
		check(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			copies = append(copies, &kgo.Record{
				Topic: c.Target, Key: r.Key, Value: r.Value, Headers: r.Headers,
			})
		})
	}
	check(session.Begin())
	check(session.ProduceSync(ctx, copies...).FirstErr())
	if must(session.End(ctx, kgo.TransactionEndTry(c.Commit))) != c.Commit {
		panic("the transaction did not end as it was asked to")
	}
}

func (f franz) consume(running context.Context, c command) {
	options := f.options(
		kgo.ConsumerGroup(c.Group),
		kgo.ConsumeTopics(c.Topic),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, got map[string][]int32) {
			report("assigned", fields{"partitions": got[c.Topic]})
		}),
		// This replaces the library's own callback, which commits.
		kgo.OnPartitionsRevoked(func(_ context.Context, cl *kgo.Client, lost map[string][]int32) {
			check(cl.CommitUncommittedOffsets(context.Background()))
			report("revoked", fields{"partitions": lost[c.Topic]})
		}),
	)
	if c.Committed {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	client := must(kgo.NewClient(options...))
	defer client.Close()
	for {
		fetches := client.PollFetches(running)
		fetches.EachRecord(func(r *kgo.Record) { reportRecord(r.Key, r.Value, r.Headers[0].Value) })
		if running.Err() != nil {
			return
		}
		check(fetches.Err())
	}
}
