//! One scrape's metrics, as `prometheus_client` encodes them.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub(super) type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
enum Samples {
    Counter(Vec<(Labels, f64)>),
    Gauge(Vec<(Labels, f64)>),
    /// The sum, and the count in each bucket with its bound.
    Histogram(f64, Vec<(f64, u64)>),
}

#[derive(Debug, Default)]
pub(super) struct Page(Vec<(&'static str, &'static str, Samples)>);

/// The one sample of a metric without labels.
pub(super) fn only(value: u64) -> [(Labels, f64); 1] {
    [(Labels::new(), value as f64)]
}

/// A sample for each value of one label.
pub(super) fn by(
    label: &'static str,
    values: impl IntoIterator<Item = (impl ToString, u64)>,
) -> Vec<(Labels, f64)> {
    let values = values.into_iter();
    values.map(|(name, value)| (vec![(label, name.to_string())], value as f64)).collect()
}

impl Page {
    /// Its name gains `_total`.
    pub fn counter(
        &mut self,
        name: &'static str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.0.push((name, help, Samples::Counter(samples.into_iter().collect())));
    }

    pub fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.0.push((name, help, Samples::Gauge(samples.into_iter().collect())));
    }

    pub fn histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        sum: f64,
        buckets: Vec<(f64, u64)>,
    ) {
        self.0.push((name, help, Samples::Histogram(sum, buckets)));
    }

    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("tercet"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help, samples) in &self.0 {
            let kind = match samples {
                Samples::Counter(_) => MetricType::Counter,
                Samples::Gauge(_) => MetricType::Gauge,
                Samples::Histogram(..) => MetricType::Histogram,
            };
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            match samples {
                Samples::Counter(samples) => samples.iter().try_for_each(|(labels, value)| {
                    metric.encode_family(labels)?.encode_counter::<NoLabelSet, _, f64>(value, None)
                }),
                Samples::Gauge(samples) => samples.iter().try_for_each(|(labels, value)| {
                    metric.encode_family(labels)?.encode_gauge(value)
                }),
                Samples::Histogram(sum, buckets) => {
                    let count = buckets.iter().map(|(_, count)| count).sum();
                    metric.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
                }
            }?;
        }
        Ok(())
    }
}
