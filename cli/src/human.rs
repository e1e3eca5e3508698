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

#[cfg(test)]
mod tests {
    #[test]
    fn rounding_never_gives_a_fourth_digit() {
        let shown = [0.0, 0.25, 7.0, 999.4, 999.6, 9996.0, 33_554_432.0].map(super::si);
        assert_eq!(shown, ["0", "0.25", "7", "999", "1.00k", "10.0k", "33.6M"]);
    }
}
