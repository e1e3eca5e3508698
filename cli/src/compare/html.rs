//! Comparisons as one page, with no script and nothing to fetch.

use super::comparison::{Comparison, Scope};
use super::words;
use crate::causes::Part;
use crate::hotspot_rows;
use crate::human::duration;
use crate::page::{self, chart, escape, row};

pub fn page(comparisons: &[Comparison]) -> String {
    let articles: String = comparisons.iter().map(article).collect();
    page::document("vpapi-comparison", &articles)
}

/// The typical run of each side.
fn over_time(comparison: &Comparison) -> String {
    let [before, now] = &comparison.typical;
    let timelines = page::timelines(&[
        ("baseline", &comparison.baseline, &before.timeline),
        ("other", &comparison.other, &now.timeline),
    ]);
    let sides = [(&comparison.baseline, before), (&comparison.other, now)];
    let details = sides.map(|(name, run)| {
        page::threads(&format!("Threads of {name}"), run)
            + &page::mpi(&format!("MPI in {name}"), run)
    });
    page::section("Over time", &timelines) + &details.concat()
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
    html += &page::advice(&comparison.advice, words::EXTRA);
    if let Some([baseline, other]) = &comparison.ledgers {
        html += &page::section(
            "The ledger",
            &page::table(&other.rows_against(baseline), true),
        );
    }
    if let Some(profiles) = &comparison.profiles {
        html += &page::listing(
            "Functions",
            &hotspot_rows::changed_functions(profiles, usize::MAX),
        );
        html += &page::listing("Kinds of code", &hotspot_rows::changed_kinds(profiles));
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
            if region.is_none()
                && let Some(advice) = words::advice(scope)
            {
                html += &format!("<p class=\"note\">{}</p>\n", escape(&advice));
            }
        }
        let rows = words::figure_rows(scope).map(|cells| row("td", &cells, ""));
        let heads = row("th", &words::FIGURE_HEADS, "");
        let rows = rows.collect::<String>();
        html += &format!(
            "<details><summary>All figures</summary>\n<table>\n{heads}{rows}</table></details>\n</section>\n"
        );
        if region.is_none() {
            html += &over_time(comparison);
        }
    }
    html + "</article>\n"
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
    let ends = words::shown_causes(scope)
        .filter_map(|(part, _)| part.ns)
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
    let bar = |(part, is_part): (&Part, bool)| {
        let end = part.ns.map_or(0.0, |ns| ns.difference);
        let whisker = part
            .ns
            .and_then(|ns| ns.margin)
            .map(|margin| line(end - margin, end + margin, [10, 10]));
        let class = if end < 0.0 { "less" } else { "more" };
        let marks = line(0.0, 0.0, [0, 20]) + &whisker.unwrap_or_default();
        let cells = words::cause_cells(part, scope);
        let html = row("td", &cells, &chart(class, x(0.0), x(end), &marks));
        html.replacen(
            "<tr>",
            if is_part {
                "<tr class=\"part\">"
            } else {
                "<tr>"
            },
            1,
        )
    };
    let rows: String = words::shown_causes(scope).map(bar).collect();
    format!(
        "<table class=\"causes\">\n{}{rows}</table>\n",
        row("th", &words::CAUSE_HEADS, "<th></th>")
    )
}
