//! Numbers for people.

/// Three digits and a decimal prefix.
pub fn si(value: f64) -> String {
    let mut value = value;
    for prefix in ["", "k", "M", "G", "T", "P"] {
        match value.abs() {
            0.0 => return "0".into(),
            ..9.995 if !prefix.is_empty() || value.fract() != 0.0 => {
                return format!("{value:.2}{prefix}");
            }
            ..99.95 if !prefix.is_empty() => return format!("{value:.1}{prefix}"),
            ..999.5 => return format!("{value:.0}{prefix}"),
            _ => value /= 1000.0,
        }
    }
    format!("{value:.1}E")
}

/// A value of the figure `name`: a duration if that ends in `_ns`, and otherwise a whole number.
pub fn figure(name: &str, value: f64) -> String {
    if name.ends_with("_ns") {
        return duration(value);
    }
    let mut digits = format!("{:.0}", value.abs());
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    if value <= -0.5 {
        format!("-{digits}")
    } else {
        digits
    }
}

/// The same, with a unit for bytes and for energy too.
pub fn with_unit(name: &str, value: f64) -> String {
    let (value, unit) = match name.rsplit('_').next() {
        Some("bytes") => (value, "B"),
        Some("nj") => (value / 1e9, "J"),
        _ => return figure(name, value),
    };
    let scaled = si(value);
    let (digits, prefix) = scaled.split_at(scaled.trim_end_matches(char::is_alphabetic).len());
    format!("{digits} {prefix}{unit}")
}

/// Half an interval, in percent of `value`. One that exceeds the value says only that the runs differ.
pub fn relative_margin(margin: f64, value: f64) -> String {
    match 100.0 * margin / value.abs() {
        percent @ ..100.0 => format!("± {percent:.1}%"),
        _ => "noisy".into(),
    }
}

/// The length of a window, roughly.
pub fn window(ns: u64) -> String {
    match ns as f64 / 1e9 {
        seconds @ ..10.0 => format!("{seconds:.1} s"),
        seconds @ ..120.0 => format!("{seconds:.0} s"),
        seconds @ ..7200.0 => format!("{:.0} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn duration(ns: f64) -> String {
    match ns.abs() {
        ..0.5 => "0 s".to_owned(),
        ..1e3 => format!("{ns:.0} ns"),
        ..1e6 => format!("{:.1} us", ns / 1e3),
        ..1e9 => format!("{:.1} ms", ns / 1e6),
        _ => format!("{:.3} s", ns / 1e9),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_grouped_or_given_a_unit() {
        let shown = [999.0, 1000.0, -1_234_567.0].map(|value| figure("faults", value));
        assert_eq!(shown, ["999", "1,000", "-1,234,567"]);
        assert_eq!(figure("wall_ns", 1_500_000.0), "1.5 ms");
        assert_eq!(with_unit("io:::read_bytes", 1_368_064.0), "1.37 MB");
        assert_eq!(with_unit("energy_nj", 12e9), "12 J");
    }

    #[test]
    fn rounding_never_gives_a_fourth_digit() {
        let shown = [0.0, 0.25, 7.0, 999.4, 999.6, 9996.0, 33_554_432.0].map(si);
        assert_eq!(shown, ["0", "0.25", "7", "999", "1.00k", "10.0k", "33.6M"]);
    }
}
