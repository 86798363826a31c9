//! The figures as Markdown tables, aligned so that they read well in a terminal too.

use std::collections::BTreeSet;

use super::{
    figures::Figures,
    resources::{Role, Shares},
    score::{Rounded, Row},
};

pub fn scores(rows: &[Row]) -> String {
    let head = ["Measure", "gpuaas", "Ironic", "Target", "Verdict"].map(String::from);
    let line = |row: &Row| {
        let verdict = row.is_met().map(|met| if met { "met" } else { "MISSED" });
        vec![
            row.measure.clone(),
            format!("{} {}", Rounded(row.ours), row.unit),
            row.ironic.map(|figure| Rounded(figure).to_string()).unwrap_or_default(),
            row.target.map(|target| target.to_string()).unwrap_or_default(),
            verdict.unwrap_or_default().to_owned(),
        ]
    };
    markdown(head.into(), rows.iter().map(line).collect())
}

/// Where the time and the memory go.
pub fn by_process(figures: &Figures) -> String {
    let Figures { small_fill, fill, orders, reads, idle, empty_memory, .. } = figures;
    let columns = [
        ("ms/node, small", small_fill.as_ref().map(|it| &it.cpu_ms_per_node)),
        ("ms/node, large", fill.as_ref().map(|it| &it.cpu_ms_per_node)),
        ("ms/node, singly", orders.as_ref().map(|it| &it.cpu_ms_per_node)),
        ("µs/read", reads.as_ref().map(|it| &it.cpu_us_per_read)),
        ("idle %", idle.as_ref().map(|it| &it.percent_of_a_core)),
        ("MiB, empty", empty_memory.as_ref()),
        ("MiB, full", idle.as_ref().map(|it| &it.memory_mib)),
    ];
    let (titles, columns): (Vec<_>, Vec<_>) =
        columns.into_iter().filter_map(|(title, shares)| Some((title, shares?))).unzip();

    let line = |name: &str, amount: &dyn Fn(&Shares) -> f64| {
        let amounts = columns.iter().map(|shares| Rounded(amount(shares)).to_string());
        [name.to_owned()].into_iter().chain(amounts).collect()
    };
    let names = columns.iter().flat_map(|shares| shares.0.keys());
    let names: BTreeSet<_> = names.map(|name| (Role::of(name), name)).collect();
    let processes = names
        .into_iter()
        .map(|(_, name)| line(name, &|shares| shares.0.get(name).copied().unwrap_or_default()));
    let totals = [("All services", Role::Service), ("All stores", Role::Store)];
    let totals = totals.into_iter().filter(|_| !columns.is_empty());
    let totals = totals.map(|(name, role)| line(name, &|shares| shares.total(role)));
    let head = ["Process"].into_iter().chain(titles).map(String::from);
    markdown(head.collect(), processes.chain(totals).collect())
}

/// Nothing at all, if there is no line under the head.
fn markdown(head: Vec<String>, body: Vec<Vec<String>>) -> String {
    if body.is_empty() {
        return String::new();
    }
    let width = |column: usize| {
        let cells = body.iter().chain([&head]).map(|line| line[column].chars().count());
        cells.max().unwrap_or_default()
    };
    let widths: Vec<_> = (0..head.len()).map(width).collect();
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    let render = |line: Vec<String>| {
        let cells = line.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    [head, rule].into_iter().chain(body).map(render).collect()
}
