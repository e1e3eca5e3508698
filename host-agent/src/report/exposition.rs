//! Prometheus's text format, version 0.0.4.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
};

use vpapi_snapshot::{Waits, printable};

/// A metric's name and help. It is a counter if the name ends in `_total`.
pub(super) type Metric = (&'static str, &'static str);

/// An exact number.
#[derive(Clone, Copy)]
pub(super) enum Number {
    Whole(u64),
    Micro(u64),
    Nano(u64),
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(n) => write!(f, "{n}"),
            Self::Micro(n) => write!(f, "{}.{:06}", n / 1_000_000, n % 1_000_000),
            Self::Nano(n) => write!(f, "{}.{:09}", n / 1_000_000_000, n % 1_000_000_000),
        }
    }
}

/// Labels, ready to be written.
#[derive(Clone, Default)]
pub(super) struct Labels(String);

impl Labels {
    /// These labels and one more. Whatever `value` holds stays visible text.
    pub(super) fn with(&self, name: &str, value: &str) -> Self {
        let comma = if self.0.is_empty() { "" } else { "," };
        let value = printable(value).replace('\\', r"\\").replace('"', "\\\"");
        Self(format!("{}{comma}{name}=\"{value}\"", self.0))
    }
}

/// Samples, kept together by metric as the format demands.
#[derive(Default)]
pub(super) struct Page(BTreeMap<&'static str, String>);

impl Page {
    pub(super) fn put(&mut self, metric: Metric, labels: &Labels, value: Number) {
        let kind = if metric.0.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.sample(metric, kind, "", labels, value);
    }

    pub(super) fn put_histogram(&mut self, metric: Metric, labels: &Labels, waits: &Waits) {
        let limits = Waits::LIMITS_NS.map(|ns| (ns as f64 / 1e9).to_string());
        let buckets = limits.iter().map(String::as_str).zip(waits.at_most);
        let mut put = |suffix, labels: &Labels, value| {
            self.sample(metric, "histogram", suffix, labels, value)
        };
        for (limit, count) in buckets.chain([("+Inf", waits.count)]) {
            put("_bucket", &labels.with("le", limit), Number::Whole(count));
        }
        put("_sum", labels, Number::Nano(waits.total_ns));
        put("_count", labels, Number::Whole(waits.count));
    }

    fn sample(
        &mut self,
        (name, help): Metric,
        kind: &str,
        suffix: &str,
        labels: &Labels,
        value: Number,
    ) {
        let heading = || format!("# HELP vpapi_{name} {help}.\n# TYPE vpapi_{name} {kind}\n");
        let text = self.0.entry(name).or_insert_with(heading);
        let written = match labels.0.as_str() {
            "" => writeln!(text, "vpapi_{name}{suffix} {value}"),
            labels => writeln!(text, "vpapi_{name}{suffix}{{{labels}}} {value}"),
        };
        written.expect("a string takes any text");
    }

    pub(super) fn finish(self) -> String {
        self.0.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_line_or_its_quotes() {
        let mut page = Page::default();
        let labels = Labels::default()
            .with("vm", "a\"} 1\nb\\\x1b")
            .with("c", "d");
        page.put(("x_total", "An x"), &labels, Number::Nano(1_500_000_001));
        let expected = r#"# HELP vpapi_x_total An x.
# TYPE vpapi_x_total counter
vpapi_x_total{vm="a\"} 1\\nb\\\\u{1b}",c="d"} 1.500000001
"#;
        assert_eq!(page.finish(), expected);
    }
}
