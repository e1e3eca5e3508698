//! Comparisons as one page, with no script and nothing to fetch.

use vpapi_snapshot::printable;

use super::causes::Part;
use super::comparison::{Comparison, Scope};
use super::words;
use crate::human::duration;

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="generator" content="vpapi-comparison 1">
<title>Where the time went</title>
"#;

pub fn page(comparisons: &[Comparison]) -> String {
    let articles: String = comparisons.iter().map(article).collect();
    format!(
        "{HEAD}<style>\n{}</style>\n<h1>Where the time went</h1>\n{articles}</html>\n",
        include_str!("page.css")
    )
}

fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

fn article(comparison: &Comparison) -> String {
    let Comparison {
        baseline,
        other,
        runs: [a, b],
        ..
    } = comparison;
    let mut html = format!(
        "<article>\n<h2>{} against {} <small>{b} and {a} runs</small></h2>\n",
        escape(other),
        escape(baseline)
    );
    for warning in &comparison.warnings {
        html += &format!("<p class=\"warning\">Warning: {}</p>\n", escape(warning));
    }
    for (region, scope) in comparison.scopes() {
        let title = region.map_or("Whole run".into(), |name| {
            format!("Region <code>{}</code>", escape(name))
        });
        html += &format!(
            "<section>\n<h3>{title}</h3>\n<p class=\"verdict\">{}</p>\n",
            words::headline(scope)
        );
        html += &times(comparison, scope);
        if words::has_causes(scope) {
            html += &causes(scope);
            html.extend(
                words::advice(scope)
                    .filter(|_| region.is_none())
                    .map(|advice| format!("<p class=\"note\">{}</p>\n", escape(&advice))),
            );
        }
        let rows = scope
            .figures
            .iter()
            .map(|(name, figure)| row("td", &words::figure_cells(name, figure), ""));
        let (heads, rows) = (
            row("th", &words::FIGURE_HEADS, ""),
            rows.collect::<String>(),
        );
        html += &format!(
            "<details><summary>All figures</summary>\n<table>\n{heads}{rows}</table></details>\n</section>\n"
        );
    }
    html + "</article>\n"
}

fn row(tag: &str, cells: &[impl AsRef<str>], chart: &str) -> String {
    let cells: String = cells
        .iter()
        .map(|cell| format!("<{tag}>{}</{tag}>", escape(cell.as_ref())))
        .collect();
    format!("<tr>{cells}{chart}</tr>\n")
}

/// A bar and other marks, on a scale of percent.
fn chart(class: &str, from: f64, to: f64, marks: &str) -> String {
    let (x, width) = (from.min(to), (to - from).abs());
    format!(
        r#"<td class="chart"><svg aria-hidden="true"><rect class="{class}" x="{x:.2}%" width="{width:.2}%" y="3" height="14" rx="2"/>{marks}</svg></td>"#
    )
}

fn times(comparison: &Comparison, scope: &Scope) -> String {
    let wall = scope.wall_ns;
    let longest = wall.baseline.max(wall.other).max(1.0);
    let bar = |class, name: &str, ns: f64| {
        row(
            "td",
            &[name, &duration(ns)],
            &chart(class, 0.0, 100.0 * ns / longest, ""),
        )
    };
    format!(
        "<table>\n{}{}</table>\n",
        bar("baseline", &comparison.baseline, wall.baseline),
        bar("other", &comparison.other, wall.other)
    )
}

/// Bars from a common zero, with their intervals as whiskers.
fn causes(scope: &Scope) -> String {
    let ends = scope
        .causes
        .iter()
        .filter_map(|part| part.ns)
        .flat_map(|ns| {
            let margin = ns.margin.unwrap_or(0.0);
            [ns.difference - margin, ns.difference + margin]
        });
    let (low, high) = ends.fold((0.0, 0.0), |(low, high), end| (end.min(low), end.max(high)));
    let x = |ns: f64| 100.0 * (ns - low) / (high - low).max(1.0);
    let line = |from, to, [top, bottom]: [u8; 2]| {
        format!(
            r#"<line x1="{:.2}%" x2="{:.2}%" y1="{top}" y2="{bottom}"/>"#,
            x(from),
            x(to)
        )
    };
    let bar = |part: &Part| {
        let end = part.ns.map_or(0.0, |ns| ns.difference);
        let whisker = part
            .ns
            .and_then(|ns| ns.margin)
            .map(|margin| line(end - margin, end + margin, [10, 10]));
        let class = if end < 0.0 { "less" } else { "more" };
        let marks = line(0.0, 0.0, [0, 20]) + &whisker.unwrap_or_default();
        row(
            "td",
            &words::cause_cells(part, scope),
            &chart(class, x(0.0), x(end), &marks),
        )
    };
    let rows: String = scope.causes.iter().map(bar).collect();
    format!(
        "<table>\n{}{rows}</table>\n",
        row("th", &words::CAUSE_HEADS, "<th></th>")
    )
}
